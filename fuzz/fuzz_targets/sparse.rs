#![no_main]

resview_fuzz::fuzz!(sparse);
