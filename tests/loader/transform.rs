//! The caller's function on each batch.

use resview::dataset::IoMode;
use resview::loader::{Loader, LoaderOptions, ROW};
use resview::{Batch, Column, Error, ErrorKind, Result};

use crate::cases::{SHUFFLES, Stored, epoch, row_numbers};

fn with_seed(batch: Batch, seed: u64) -> Result<Batch> {
    Batch::new([(ROW, batch.column(ROW)?.clone()), ("seed", Column::from(vec![seed; batch.rows()]))])
}

#[test]
fn rows_are_as_without_it_and_seeds_survive_a_resume_from_every_step() {
    let dataset = Stored::dense(600, 100).open(IoMode::Auto);
    let mut seeds = Vec::new();
    for (shuffle, rank) in SHUFFLES.into_iter().zip(0..) {
        let plain = LoaderOptions::new(16).shuffle(shuffle).chunk_bytes(1000).lanes(4).rank(rank, 3).row_numbers(true);
        let options = plain.clone().transform(with_seed);
        let mut loader = Loader::new(&dataset, &options).unwrap();
        let mut untransformed = Loader::new(&dataset, &plain).unwrap();
        for _ in 0..2 {
            let mut steps = vec![(loader.state(), None)];
            while let Some(batch) = loader.next_batch().unwrap() {
                assert_eq!(row_numbers(&batch), row_numbers(&untransformed.next_batch().unwrap().unwrap()));
                seeds.push(batch.values::<u64>("seed").unwrap()[0]);
                steps.push((loader.state(), Some(batch)));
            }
            assert!(untransformed.next_batch().unwrap().is_none());
            for (step, (state, _)) in steps.iter().enumerate() {
                let resumed = epoch(&mut Loader::new(&dataset, &options.clone().resume(state).threads(1)).unwrap());
                assert!(resumed.iter().eq(steps[step + 1..].iter().filter_map(|(_, batch)| batch.as_ref())));
            }
        }
        assert!(loader.take(&[5, 2]).unwrap().column("seed").is_ok());
    }
    let count = seeds.len();
    seeds.sort_unstable();
    seeds.dedup();
    assert_eq!((seeds.len(), count), (78, 78));
}

#[test]
fn its_error_or_panic_comes_at_its_batch() {
    let dataset = Stored::dense(600, 100).open(IoMode::Auto);
    for panics in [false, true] {
        let fail_at_row_300 = move |batch: Batch, _| match row_numbers(&batch)[0] {
            300 if panics => panic!("a bad image"),
            300 => Err(Error::new(ErrorKind::Malformed, "a bad image")),
            _ => Ok(batch),
        };
        let options = LoaderOptions::new(10).shuffle(SHUFFLES[0]).row_numbers(true).transform(fail_at_row_300);
        let mut loader = Loader::new(&dataset, &options).unwrap();
        let error = loader.batches().find_map(Result::err).unwrap();
        assert!(error.to_string().ends_with("a bad image"), "{error}");
        assert_eq!(loader.state().position(), 300);
    }
}
