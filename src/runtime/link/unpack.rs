//! Reads the files that `bun build --compile` packed into OpenCode's executable.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

/// How packed files name themselves and each other.
pub const ROOT: &str = "/$bunfs/root/";

const TRAILER: &[u8] = b"\n---- Bun! ----\n";
const FOOTER_SIZE: usize = 32;
const ROW_SIZE: usize = 52;

/// Packed files by bare name. Every name is safe to join to a folder.
pub type PackedFiles<'a> = BTreeMap<&'a str, &'a [u8]>;

pub fn unpack(executable: &[u8]) -> Result<PackedFiles<'_>> {
    let elf = object::File::parse(executable).context("the release is not an ELF executable")?;
    let section = elf.section_by_name(".bun").context("the release has no `.bun` section")?;
    read_section(section.data()?)
}

fn read_section(section: &[u8]) -> Result<PackedFiles<'_>> {
    let (rest, footer) = section
        .strip_suffix(TRAILER)
        .and_then(<[u8]>::split_last_chunk::<FOOTER_SIZE>)
        .context("the `.bun` section has no trailer")?;
    let size = usize::try_from(u64::from_le_bytes(footer[..8].try_into()?))?;
    let start =
        rest.len().checked_sub(size).context("the `.bun` section is shorter than it claims")?;
    let payload = &rest[start..];
    let table = pointed_at(payload, &footer[8..16])?;
    ensure!(table.len() % ROW_SIZE == 0, "the release's module table has an unknown layout");

    let mut files = PackedFiles::new();
    for row in table.as_chunks::<ROW_SIZE>().0 {
        // Anything in a subfolder or with an odd name is an asset of OpenCode's user interface.
        let Some(name) = str::from_utf8(pointed_at(payload, &row[..8])?).ok().and_then(bare_name)
        else {
            continue;
        };
        let earlier = files.insert(name, pointed_at(payload, &row[8..16])?);
        ensure!(earlier.is_none(), "the release holds `{name}` twice");
    }
    Ok(files)
}

/// Follows a little-endian pair of 32-bit offset and length.
fn pointed_at<'a>(payload: &'a [u8], pointer: &[u8]) -> Result<&'a [u8]> {
    let offset = u32::from_le_bytes(pointer[..4].try_into()?) as usize;
    let length = u32::from_le_bytes(pointer[4..].try_into()?) as usize;
    payload
        .get(offset..)
        .and_then(|rest| rest.get(..length))
        .context("the release's module table points outside it")
}

/// The name of a packed file without [`ROOT`], unless it could lead out of a folder.
pub fn bare_name(path: &str) -> Option<&str> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    path.strip_prefix(ROOT).filter(|name| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.bytes().all(plain)
    })
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn pack(files: &[(String, Vec<u8>)]) -> Vec<u8> {
        fn append(payload: &mut Vec<u8>, bytes: &[u8]) -> Vec<u8> {
            let pointer = [payload.len() as u32, bytes.len() as u32].map(u32::to_le_bytes).concat();
            payload.extend(bytes);
            pointer
        }
        let mut payload = Vec::new();
        let mut table = Vec::new();
        for (name, contents) in files {
            table.extend(append(&mut payload, name.as_bytes()));
            table.extend(append(&mut payload, contents));
            table.extend([0; ROW_SIZE - 16]);
        }
        let pointer = append(&mut payload, &table);
        [
            b"padding".as_slice(),
            &payload,
            &(payload.len() as u64).to_le_bytes(),
            &pointer,
            &[0; 16],
            TRAILER,
        ]
        .concat()
    }

    fn stays_in_its_folder(name: &&str) -> bool {
        let parts: Vec<_> = Path::new(name).components().collect();
        matches!(parts[..], [Component::Normal(part)] if part == *name)
    }

    #[test]
    fn refuses_a_name_given_twice_and_a_file_that_is_no_executable() {
        let file = (format!("{ROOT}a.js"), Vec::new());
        assert!(
            read_section(&pack(&[file.clone(), file]))
                .unwrap_err()
                .to_string()
                .contains("`a.js` twice")
        );
        assert!(unpack(b"#!/bin/sh\n").unwrap_err().to_string().contains("not an ELF"));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn returns_what_was_packed(
            files in btree_map("[a-z][a-z0-9.-]{0,8}", vec(any::<u8>(), 0..40), 0..6),
        ) {
            let section = pack(
                &files
                    .iter()
                    .map(|(name, bytes)| (format!("{ROOT}{name}"), bytes.clone()))
                    .collect::<Vec<_>>(),
            );
            let expected: PackedFiles =
                files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice())).collect();
            prop_assert_eq!(read_section(&section).unwrap(), expected);
        }

        #[test]
        fn leaves_out_names_that_escape(
            name in r"(/\$bunfs/root/)?(\.\.|/|\.|a|\\|\x00|é){0,5}",
        ) {
            let section = pack(&[(name, Vec::new())]);
            prop_assert!(read_section(&section).unwrap().keys().all(stays_in_its_folder));
        }

        #[test]
        fn survives_damage(
            damage in vec(any::<(prop::sample::Index, u8)>(), 1..6),
            garbage in vec(any::<u8>(), 0..200),
        ) {
            let mut damaged = pack(&[
                (format!("{ROOT}a.js"), b"one".to_vec()),
                (format!("{ROOT}b.js"), b"two".to_vec()),
            ]);
            for (at, byte) in damage {
                *at.get_mut(&mut damaged) = byte;
            }
            for section in [damaged, [&garbage, TRAILER].concat(), garbage] {
                prop_assert!(
                    read_section(&section).unwrap_or_default().keys().all(stays_in_its_folder)
                );
            }
        }
    }
}
