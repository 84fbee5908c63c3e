//! No run is lost, and none is laundered.
