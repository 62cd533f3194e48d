//! Streams blobs into a git pack and its index (both version 2), uncompressed.
//!
//! libgit2's builder wants each object stored first, searches for deltas, and then parses its own output to index it.
//! A command waits for this, so it is one pass at the speed of a copy.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::BufMut;
use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use sha2::{Digest, Sha256};

use crate::history::objects::ObjectId;
use crate::store::{private_dir, private_file};

const BUFFER_BYTES: usize = 256 << 10;
const BLOB_TYPE: u8 = 3;
/// The object count, in its last four bytes, is filled in at the end.
const HEADER: &[u8; 12] = b"PACK\0\0\0\x02\0\0\0\0";
const INDEX_HEADER: &[u8] = b"\xfftOc\0\0\0\x02";
const LARGE_OFFSET: u64 = 1 << 31;

pub struct PackWriter {
    draft: PathBuf,
    file: BufWriter<File>,
    length: u64,
    encoder: ZlibEncoder<Vec<u8>>,
    /// The checksum and offset of each object.
    entries: BTreeMap<ObjectId, (u32, u64)>,
}

impl PackWriter {
    /// The caller must be alone in using `draft`. It is a fixed name so that what a kill leaves is reused.
    pub fn create(objects: &Path, draft: &str) -> Result<Self> {
        let folder = objects.join("pack");
        private_dir(&folder)?;
        let draft = folder.join(draft);
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, private_file(&draft)?);
        file.write_all(HEADER)?;
        let encoder = ZlibEncoder::new(Vec::new(), Compression::none());
        Ok(Self { draft, file, length: HEADER.len() as u64, encoder, entries: BTreeMap::new() })
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.entries.contains_key(id)
    }

    pub fn add(&mut self, id: ObjectId, bytes: &[u8]) -> Result<()> {
        if self.contains(&id) {
            return Ok(());
        }
        // The type and the size: four bits of it in the first byte, then seven in each.
        let entry = self.encoder.get_mut();
        let (mut byte, mut rest) = (BLOB_TYPE << 4 | (bytes.len() & 0xf) as u8, bytes.len() >> 4);
        while rest > 0 {
            entry.push(byte | 0x80);
            (byte, rest) = ((rest & 0x7f) as u8, rest >> 7);
        }
        entry.push(byte);
        self.encoder.write_all(bytes)?;
        let entry = self.encoder.reset(Vec::new())?;
        let mut checksum = Crc::new();
        checksum.update(&entry);
        self.file.write_all(&entry)?;
        self.entries.insert(id, (checksum.sum(), self.length));
        self.length += entry.len() as u64;
        Ok(())
    }

    /// Makes the objects readable, and returns the two files. With no objects, there are none.
    pub fn finish(mut self) -> Result<Vec<PathBuf>> {
        if self.entries.is_empty() {
            return Ok(Vec::new());
        }
        self.file.flush()?;
        let mut file = self.file.get_ref();
        file.set_len(self.length)?;
        file.write_all_at(&u32::try_from(self.entries.len())?.to_be_bytes(), 8)?;
        file.rewind()?;
        let (mut reader, mut hasher) =
            (BufReader::with_capacity(BUFFER_BYTES, file), Sha256::new());
        while let chunk @ [_, ..] = reader.fill_buf()? {
            let length = chunk.len();
            hasher.update(chunk);
            reader.consume(length);
        }
        let digest = hasher.finalize();
        file.write_all_at(&digest, self.length)?;

        let pack = self.draft.with_file_name(format!("pack-{}.pack", hex::encode(digest)));
        let index = pack.with_extension("idx");
        fs_err::rename(&self.draft, &pack)?;
        private_file(&self.draft)?.write_all(&self.index(&digest))?;
        fs_err::rename(&self.draft, &index)?;
        Ok(vec![pack, index])
    }

    fn index(&self, pack_digest: &[u8]) -> Vec<u8> {
        let ids: Vec<_> = self.entries.keys().collect();
        let (mut index, mut large_offsets) = (INDEX_HEADER.to_vec(), Vec::new());
        (0..=u8::MAX)
            .for_each(|first| index.put_u32(ids.partition_point(|id| id[0] <= first) as u32));
        ids.iter().for_each(|id| index.put_slice(*id));
        self.entries.values().for_each(|(checksum, _)| index.put_u32(*checksum));
        for &(_, offset) in self.entries.values() {
            if offset < LARGE_OFFSET {
                index.put_u32(offset as u32);
            } else {
                index.put_u32(LARGE_OFFSET as u32 | (large_offsets.len() / 8) as u32);
                large_offsets.put_u64(offset);
            }
        }
        index.put_slice(&large_offsets);
        index.put_slice(pack_digest);
        index.extend(Sha256::digest(&index));
        index
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.draft);
    }
}
