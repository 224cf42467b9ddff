#![no_main]

resview_fuzz::fuzz!(compressed_file);
