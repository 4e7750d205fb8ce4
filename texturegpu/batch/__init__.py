"""Many files at once: finding them, naming their outputs, and the pipeline that takes each frame through a task."""
