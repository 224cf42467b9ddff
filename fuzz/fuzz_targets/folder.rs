#![no_main]

resview_fuzz::fuzz!(folder);
