"""Programs shaped like real models, at the sizes where the compiler changes its mind."""
