#![no_main]

resview_fuzz::fuzz!(loader_state);
