//! Reading a whole journal without changing it, and cutting a damaged one back to what is sound.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::journal::Journal;
use super::segment::{self, Header, Tail};
use super::{AtPath, JOURNAL_FOLDER, StoreError, discard_tables, disk};
use crate::model::entry::Entry;

/// An agent that appends or compacts meanwhile can make a sound journal look damaged, but not again and again.
const SURVEY_TRIES: usize = 4;

pub trait Surveyor {
    fn entry(&mut self, _: Entry) {}

    /// The whole frames of one file, with its path in the data folder.
    fn segment(&mut self, _name: &Path, _bytes: &[u8]) -> Result<(), StoreError> {
        Ok(())
    }
}

impl Surveyor for () {}

/// `reached` is left at the last frame that is sound.
fn walk(
    folder: &Path,
    surveyor: &mut impl Surveyor,
    reached: &mut Option<(Header, Tail)>,
) -> Result<(), StoreError> {
    let (mut number, mut follows) = (0, 0);
    loop {
        let bytes = segment::read(folder, number)?;
        let header = Header::parse(folder, number, &bytes)?;
        if header.follows != follows {
            return Err(reached.map_or(header.start(), |(_, tail)| tail).damaged(folder));
        }
        *reached = Some((header, header.start()));
        let (tail, torn) = header.scan_bytes(folder, &bytes, |entries, tail| {
            entries.into_iter().for_each(|(_, entry)| surveyor.entry(entry));
            *reached = Some((header, tail));
            Ok(())
        })?;
        surveyor.segment(&segment::path(Path::new(JOURNAL_FOLDER), number), &bytes[..tail.end as usize])?;
        (number, follows) = (header.last + 1, tail.next);
        if !segment::path(folder, number).exists() && segment::numbers(folder)?.last() < Some(&number) {
            return Ok(());
        } else if torn {
            return Err(tail.damaged(folder));
        }
    }
}

/// Shows a surveyor the journal as it stood at one moment, whether or not an agent is writing it.
pub fn survey<S: Surveyor>(data: &Path, begin: impl Fn() -> Result<S, StoreError>) -> Result<S, StoreError> {
    let mut tries = 1;
    loop {
        let mut surveyor = begin()?;
        match walk(&data.join(JOURNAL_FOLDER), &mut surveyor, &mut None) {
            Err(StoreError::Damaged { .. }) if tries < SURVEY_TRIES => tries += 1,
            outcome => return outcome.map(|()| surveyor),
        }
    }
}

/// Whether there is no journal, or only the commit that it was created with.
pub fn is_unused(data: &Path) -> bool {
    let (folder, mut reached) = (data.join(JOURNAL_FOLDER), None);
    segment::numbers(&folder).is_ok_and(|numbers| numbers.is_empty())
        || (walk(&folder, &mut (), &mut reached).is_ok() && reached.is_some_and(|(_, tail)| tail.next <= 1))
}

/// Keeps the commits before the first damage, and puts the files with all later ones into `aside`. The last go
/// first, so a salvage that is cut short leaves a journal that is still damaged.
pub fn salvage(data: &Path, aside: &Path) -> Result<(), StoreError> {
    let (folder, mut reached) = (data.join(JOURNAL_FOLDER), None);
    discard_tables(data)?;
    match walk(&folder, &mut (), &mut reached) {
        Ok(()) | Err(StoreError::Damaged { .. }) => {}
        Err(error) => return Err(error),
    }
    let kept = reached.map(|(header, _)| header.number);
    for number in segment::numbers(&folder)?.into_iter().rev().take_while(|number| Some(*number) > kept) {
        fs::rename(segment::path(&folder, number), segment::path(aside, number)).at(&folder)?;
    }
    disk::sync_folder(aside).at(aside)?;
    let Some((_, tail)) = reached else { return Journal::create(&folder, &[]) };
    let (path, copy) = (segment::path(&folder, tail.segment), segment::path(aside, tail.segment));
    let cut = || -> io::Result<()> {
        fs::copy(&path, &copy)?;
        disk::sync(&File::open(&copy)?)?;
        [aside, &folder].into_iter().try_for_each(disk::sync_folder)?;
        let file = File::options().write(true).open(&path)?;
        file.set_len(tail.end)?;
        disk::sync(&file)
    };
    cut().at(&path)
}
