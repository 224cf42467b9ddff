//! The second manifest of a directory dataset. Whatever it says, the rows that are read are those of real parts.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use resview::dataset::{CommitOptions, Field, Part, Schema, VacuumOptions, WriteOptions, commit, vacuum};
use resview::{Array, Batch, Column, DType, Dataset, Result, Writer};

use super::{UNREPAIRED, accepted, checksums, with_flags};

const VACUUM: u8 = 1;
const COMMIT: u8 = 2;

/// Enough for the first manifest to become a base. Each part holds one row: its number.
const PARTS_IN_BASE: u64 = 32;
const PARTS: u64 = PARTS_IN_BASE + 3;

/// A dataset that has the same bytes in every process, so that a corpus stays of use.
struct Fixture {
    root: tempfile::TempDir,
    id_of_base: [u8; 16],
    uncommitted: Part,
    manifests: Vec<Vec<u8>>,
}

thread_local!(static FIXTURE: Fixture = Fixture::new().unwrap());

impl Fixture {
    fn new() -> Result<Self> {
        let root = tempfile::tempdir()?;
        let part = |number: u64| -> Result<Part> {
            let mut writer = Writer::create_part(&root, &WriteOptions::new())?;
            writer.set_schema(Schema::new([Field::new("n", DType::U64).with_metadata("unit", "m")])?)?;
            writer.write(&Batch::new([("n", Column::from(vec![number]))])?)?;
            if number == PARTS_IN_BASE {
                writer.write_array("w", &Array::from(vec![1u8]))?;
                writer.set_metadata("key", "value").unwrap();
            }
            let receipt = writer.finish_part()?.to_string();
            let names = [receipt.split(':').nth(1).unwrap(), &format!("{number:032x}")];
            let [random, fixed] = names.map(|name| root.path().join(format!("parts/{name}.resv")));
            fs::rename(random, fixed)?;
            receipt.replacen(names[0], names[1], 1).parse()
        };
        let mut parts = (0..PARTS).map(part).collect::<Result<Vec<_>>>()?;
        let (uncommitted, added) = (parts.pop().unwrap(), parts.split_off(PARTS_IN_BASE as usize));
        let id_of_base = commit(&root, &parts, &CommitOptions::new())?.to_bytes();
        let mut fixture = Self { root, id_of_base, uncommitted, manifests: Vec::new() };
        for replace in [false, true] {
            commit(&fixture.root, &added, &CommitOptions::new().replace(replace))?;
            fixture.manifests.push(fs::read(fixture.manifest(2))?);
            fixture.undo(2)?;
        }
        Ok(fixture)
    }

    fn manifest(&self, number: u64) -> PathBuf {
        self.root.path().join(format!("manifests/{number:020}.manifest"))
    }

    /// Takes back a commit. With its mark left, the manifest would count as lost.
    fn undo(&self, number: u64) -> std::io::Result<()> {
        let _ = fs::remove_file(self.root.path().join(format!("{number:020}.committed")));
        fs::remove_file(self.manifest(number))
    }

    /// The number of rows, if the dataset opens.
    fn read(&self) -> Option<u64> {
        let dataset = accepted(Dataset::open(&self.root))?;
        for batch in accepted(dataset.read(dataset.rows().saturating_sub(2)..)).iter().filter(|batch| batch.rows() > 0)
        {
            assert!(batch.values::<u64>("n").unwrap().iter().all(|&number| number < PARTS));
        }
        accepted(dataset.metadata().and(dataset.arrays()).and(dataset.array_info("w")));
        Some(dataset.rows())
    }

    fn check(&self, flags: u8, mut bytes: Vec<u8>) -> bool {
        if flags & UNREPAIRED == 0 {
            checksums::repair_manifest_id(&mut bytes, self.id_of_base);
            checksums::repair_end(&mut bytes);
        }
        fs::write(self.manifest(2), bytes).unwrap();
        let rows = self.read();
        if flags & VACUUM != 0 {
            let report = accepted(vacuum(&self.root, &VacuumOptions::new().grace(Duration::ZERO).dry_run(true)));
            assert!(report.is_none_or(|report| !report.removed().contains(&self.manifest(2))));
        }
        if flags & COMMIT != 0 {
            let landed = accepted(commit(&self.root, std::slice::from_ref(&self.uncommitted), &CommitOptions::new()));
            let rows_after = self.read();
            if self.undo(3).is_ok() {
                assert!(landed.is_some() && rows.is_none_or(|rows| rows_after.is_none_or(|after| after == rows + 1)));
            }
        }
        rows.is_some()
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    FIXTURE.with(|fixture| with_flags(&[0, VACUUM, COMMIT, UNREPAIRED], &fixture.manifests))
}

pub fn check(input: &[u8]) -> bool {
    input.split_first().is_some_and(|(&flags, bytes)| FIXTURE.with(|fixture| fixture.check(flags, bytes.to_vec())))
}
