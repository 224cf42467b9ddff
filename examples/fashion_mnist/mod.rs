//! Fashion-MNIST for the examples: an embedded sample, or the full set from a directory. See `examples/data`.
#![allow(dead_code)]

use std::error::Error;
use std::io::Read;
use std::path::Path;

use resview::{Array, Batch, Column};

pub const SIDE: usize = 28;
pub const PIXELS: usize = SIDE * SIDE;

pub const CLASSES: [&str; 10] =
    ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"];

const SAMPLE_IMAGES: &[u8] = include_bytes!("../data/fashion-mnist-sample-images-idx3-ubyte.gz");
const SAMPLE_LABELS: &[u8] = include_bytes!("../data/fashion-mnist-sample-labels-idx1-ubyte.gz");

/// The columns `image` (`u8[28, 28]`) and `label` (`u8`): of the sample, or of the 60,000 training and then the
/// 10,000 test images in `directory`.
pub fn load(directory: Option<&Path>) -> Result<Batch, Box<dyn Error>> {
    let (mut images, mut labels) = (Vec::new(), Vec::new());
    if let Some(directory) = directory {
        for part in ["train", "t10k"] {
            for (suffix, dimensions, values) in [("images-idx3", 3, &mut images), ("labels-idx1", 1, &mut labels)] {
                let path = directory.join(format!("{part}-{suffix}-ubyte.gz"));
                let appended =
                    std::fs::read(&path).map_err(Box::from).and_then(|file| append_idx(&file, dimensions, values));
                appended.map_err(|error| format!("{}: {error}", path.display()))?;
            }
        }
    } else {
        append_idx(SAMPLE_IMAGES, 3, &mut images)?;
        append_idx(SAMPLE_LABELS, 1, &mut labels)?;
    }
    if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= CLASSES.len()) {
        return Err(format!("label {label} is not one of Fashion-MNIST's").into());
    }
    let images = Array::from(images).reshape(&[labels.len(), SIDE, SIDE])?;
    Ok(Batch::new([("image", Column::new(images)?), ("label", Column::from(labels))])?)
}

/// Just enough of IDX for these files, so that the examples need no feature. `resview::formats` reads all of it.
fn append_idx(gzipped: &[u8], dimensions: u8, values: &mut Vec<u8>) -> Result<(), Box<dyn Error>> {
    let mut file = flate2::read::GzDecoder::new(gzipped);
    let mut header = vec![0; 4 + 4 * usize::from(dimensions)];
    file.read_exact(&mut header)?;
    if header[..4] != [0, 0, 8, dimensions] {
        return Err(format!("not an IDX file of bytes in {dimensions} dimensions").into());
    }
    file.read_to_end(values)?;
    Ok(())
}
