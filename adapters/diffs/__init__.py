"""Line diffs, patches and per-file reviews of a change."""
