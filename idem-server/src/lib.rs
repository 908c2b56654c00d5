//! idem-server.
