#![no_main]

resview_fuzz::fuzz!(dataset_file);
