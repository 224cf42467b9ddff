#![no_main]

resview_fuzz::fuzz!(ans_stripe);
