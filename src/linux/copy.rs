//! Copies files as cheaply as the file system allows, and finds their holes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

/// Gives `target` the content of `source`, by sharing its blocks or else by copying all but its
/// holes. It moves the offsets of both.
pub fn copy_content(mut source: &File, mut target: &File) -> io::Result<()> {
    // Emptying an empty file would make ext4 flush it at the close.
    if target.metadata()?.len() > 0 {
        target.set_len(0)?;
    }
    // SAFETY: The request takes a descriptor, and both are open.
    if unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONE, source.as_raw_fd()) } == 0 {
        return Ok(());
    }
    let length = source.metadata()?.len();
    let mut offset = 0;
    while let Some(data) = next_data(source, offset..length)? {
        source.seek(SeekFrom::Start(data.start))?;
        target.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut source.take(data.end - data.start), &mut target)?;
        offset = data.end;
    }
    if offset < length {
        target.set_len(length)?;
    }
    Ok(())
}

/// The first stretch of `within` that is not a hole. It moves the file's offset.
pub fn next_data(file: &File, within: Range<u64>) -> io::Result<Option<Range<u64>>> {
    if within.is_empty() {
        return Ok(None);
    }
    let start = match lseek(file, within.start as i64, Whence::SeekData) {
        Ok(start) => start,
        Err(Errno::ENXIO) => return Ok(None),
        // The file system does not say where holes are.
        Err(Errno::EINVAL) => return Ok(Some(within)),
        Err(errno) => return Err(errno.into()),
    };
    let end = lseek(file, start, Whence::SeekHole)?;
    let data = start as u64..within.end.min(end as u64);
    Ok(Some(data).filter(|data| !data.is_empty()))
}
