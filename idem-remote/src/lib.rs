//! idem-remote.
