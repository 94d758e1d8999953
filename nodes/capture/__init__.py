"""Sources: cameras, videos, streams, images and recordings, alone or in pairs."""
