"""What GDAL, through rasterio, says that a geospatial raster means. This is imported only when one is met."""
