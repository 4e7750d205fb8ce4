"""Files in and out: planes of luma from images and video (`formats.py` opens them), and stored maps."""
