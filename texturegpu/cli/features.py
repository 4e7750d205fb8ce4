def features() -> None:
    raise NotImplementedError
