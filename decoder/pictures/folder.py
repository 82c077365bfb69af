"""`PictureFolder` is in `renderer`."""

from cogstream.decoder.pictures.renderer import PictureFolder as PictureFolder
