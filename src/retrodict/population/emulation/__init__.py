"""`rd.Emulated`: emulators find the posterior, and true runs are weighted to give the answer."""
