//! The bytes of a saved state.

use fastrand::Rng;
use resview::ErrorKind;
use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, State};

use crate::cases::Stored;

fn saved() -> (Stored, Vec<u8>) {
    let stored = Stored::new(resview::Batch::new([("x", (0..5000).collect::<Vec<u32>>().into())]).unwrap(), 4096);
    let options = LoaderOptions::new(50).seed(9).chunk_bytes(128).lanes(32);
    let mut loader = Loader::new(&stored.open(IoMode::Auto), &options).unwrap();
    loader.set_epoch(2);
    assert_eq!(loader.batches().take(7).count(), 7);
    let bytes = loader.state().to_bytes();
    (stored, bytes)
}

fn repair_checksum(bytes: &mut [u8]) {
    let checksum = crc32fast::hash(&bytes[..92]);
    bytes[92..96].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn every_cut_and_every_flipped_bit_is_refused() {
    let (_, bytes) = saved();
    for len in 0..bytes.len() {
        assert_eq!(State::from_bytes(&bytes[..len]).unwrap_err().kind(), ErrorKind::Truncated);
    }
    assert_eq!(State::from_bytes(&[&bytes[..], &[0]].concat()).unwrap_err().kind(), ErrorKind::Malformed);
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let expected = match bit / 8 {
            0..8 => ErrorKind::Malformed,
            8..10 => ErrorKind::Unsupported,
            _ => ErrorKind::Checksum,
        };
        assert_eq!(State::from_bytes(&damaged).unwrap_err().kind(), expected);
    }
}

#[test]
fn any_state_with_a_right_checksum_is_refused_or_works() {
    let (stored, bytes) = saved();
    let (rng, mut restored) = (&mut Rng::with_seed(3), 0);
    let options = LoaderOptions::new(7).row_numbers(true);
    let mut loaders = [IoMode::Auto, IoMode::Read].map(|io| Loader::new(&stored.open(io), &options).unwrap());
    for _ in 0..600 {
        let mut changed = bytes.clone();
        match rng.u8(..3) {
            0 => changed[rng.usize(10..92)] = rng.u8(..),
            1 => changed[rng.usize(10..12)] = rng.u8(..18),
            _ => {
                let word = rng.choice([0, 1, 4999, 5000, 5001, 1 << 40, 1 << 63, u64::MAX]).unwrap();
                changed[32 + 8 * rng.usize(..7)..][..8].copy_from_slice(&word.to_le_bytes());
            }
        }
        repair_checksum(&mut changed);
        let Ok(state) = State::from_bytes(&changed) else { continue };
        assert_eq!(state.to_bytes(), changed);
        let loader = &mut loaders[rng.usize(..2)];
        if loader.restore(&state).is_ok() {
            restored += 1;
            (0..2).filter_map(|_| loader.next_batch().unwrap()).for_each(|batch| stored.check(&batch));
        }
    }
    assert!(restored > 100, "only {restored} states were tried");
}

#[test]
fn a_state_of_other_data_is_refused() {
    let (stored, bytes) = saved();
    let state = State::from_bytes(&bytes).unwrap();
    let other = Stored::dense(5000, 4);
    let mut loader = Loader::new(&other.open(IoMode::Auto), &LoaderOptions::new(50)).unwrap();
    let before = loader.state();
    let error = loader.restore(&state).unwrap_err();
    assert_eq!((error.kind(), error.path(), loader.state()), (ErrorKind::Changed, Some(&*other.path), before));

    let windows = LoaderOptions::new(50).token_windows("x", 1, 1).resume(&state);
    let error = Loader::new(&stored.open(IoMode::Auto), &windows).unwrap_err();
    assert!(error.to_string().contains("is for 5000 rows, and this loader has 5000 token windows"), "{error}");
}
