"""From a picture, a folder of panels or an array to a `Puzzle`."""
