//! The browsers that may use the console, and the one-time codes that pair them. Everything here
//! blocks.

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use serde::Serialize;

use super::secret::{hash, new_id, new_secret};
use crate::store::{Store, read_time};

pub const LINK_MINUTES: i64 = 10;
/// 132 bits. A longer code would make a larger QR code.
const CODE_CHARACTERS: usize = 22;
/// Past either bound, the one that has gone unused the longest makes room.
const MAX_LINKS: u32 = 32;
const MAX_BROWSERS: u32 = 32;
const IDLE_SECONDS: i64 = 30 * 24 * 3600;
/// A visit is written down no more often than this.
const SEEN_SECONDS: i64 = 60;

/// The pairing tables at one moment.
#[derive(Clone, Debug)]
pub struct Pairing {
    store: Store,
    now: i64,
}

/// Where a browser opened the console. Its key holds only there, so one that is left behind at an
/// address which has passed to someone else is worth nothing.
#[derive(Clone, Debug)]
pub struct PairingEntrance {
    pub origin: String,
    pub port: u16,
}

#[derive(Clone, Debug, Serialize)]
pub struct PairedBrowser {
    pub id: String,
    pub name: String,
    pub origin: String,
    pub paired_at: Timestamp,
    pub seen_at: Timestamp,
}

impl Pairing {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), now: Timestamp::now().as_second() }
    }

    /// A code that pairs one browser, within [`LINK_MINUTES`].
    pub fn mint(&self) -> Result<String> {
        let code = hash(&new_secret())[..CODE_CHARACTERS].to_owned();
        let make_room = "DELETE FROM console_links WHERE expires <= ? OR rowid NOT IN
                             (SELECT rowid FROM console_links ORDER BY rowid DESC LIMIT ?)";
        self.store.with(|database| {
            let link = (hash(&code), self.now + LINK_MINUTES * 60);
            database.execute("INSERT INTO console_links VALUES (?, ?)", link)?;
            database.execute(make_room, (self.now, MAX_LINKS))
        })?;
        Ok(code)
    }

    /// Spends the code, and gives the browser's key. `None` if the code is not good.
    pub fn pair(
        &self,
        code: &str,
        name: &str,
        entrance: &PairingEntrance,
    ) -> Result<Option<String>> {
        let key = new_secret();
        let link = (hash(code), self.now);
        let find = "SELECT 1 FROM console_links WHERE code_hash = ? AND expires > ?";
        let make_room = "DELETE FROM console_browsers WHERE rowid NOT IN
                             (SELECT rowid FROM console_browsers
                              ORDER BY seen DESC, rowid DESC LIMIT ?)";
        self.store.with(|database| {
            // A stranger's guess must not take the write lock.
            if !database.prepare(find)?.exists(link.clone())? {
                return Ok(None);
            }
            let transaction = database.transaction()?;
            let spend = "DELETE FROM console_links WHERE code_hash = ? AND expires > ?";
            if transaction.execute(spend, link)? == 0 {
                return Ok(None);
            }
            transaction.execute(
                "INSERT INTO console_browsers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)",
                (new_id("browser"), hash(&key), name, &entrance.origin, entrance.port, self.now),
            )?;
            transaction.execute(make_room, [MAX_BROWSERS])?;
            transaction.commit()?;
            Ok(Some(key))
        })
    }

    pub fn verify(&self, key: &str, entrance: &PairingEntrance) -> Result<Option<PairedBrowser>> {
        let query = "SELECT * FROM console_browsers
                     WHERE key_hash = ? AND origin = ? AND port = ? AND seen > ?";
        let values = (hash(key), &entrance.origin, entrance.port, self.now - IDLE_SECONDS);
        self.store.with(|database| {
            let found = database.prepare_cached(query)?.query_row(values, read).optional()?;
            if let Some(browser) = &found
                && self.now - browser.seen_at.as_second() >= SEEN_SECONDS
            {
                let visit = (self.now, &browser.id);
                database.execute("UPDATE console_browsers SET seen = ? WHERE id = ?", visit)?;
            }
            Ok(found)
        })
    }

    /// Oldest first.
    pub fn browsers(&self) -> Result<Vec<PairedBrowser>> {
        let query = "SELECT * FROM console_browsers WHERE seen > ? ORDER BY rowid";
        let since = self.now - IDLE_SECONDS;
        self.store.with(|database| database.prepare(query)?.query_map([since], read)?.collect())
    }

    /// Without an id, every browser and every unspent code. Says whether there was a browser.
    pub fn revoke(&self, id: Option<&str>) -> Result<bool> {
        self.store.with(|database| {
            database.execute("DELETE FROM console_links WHERE ? IS NULL", [id])?;
            let query = "DELETE FROM console_browsers WHERE ?1 IS NULL OR id = ?1";
            Ok(database.execute(query, [id])? > 0)
        })
    }
}

fn read(row: &Row) -> rusqlite::Result<PairedBrowser> {
    Ok(PairedBrowser {
        id: row.get("id")?,
        name: row.get("name")?,
        origin: row.get("origin")?,
        paired_at: read_time(row, "paired")?,
        seen_at: read_time(row, "seen")?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Move {
        Mint,
        Pair(prop::sample::Index),
        Wait(i64),
        RevokeAll,
    }

    fn moves() -> impl Strategy<Value = Vec<Move>> {
        let waits = prop::sample::select(vec![1, LINK_MINUTES * 60 - 1, IDLE_SECONDS]);
        let one = prop_oneof![
            4 => Just(Move::Mint),
            4 => any::<prop::sample::Index>().prop_map(Move::Pair),
            2 => waits.prop_map(Move::Wait),
            1 => Just(Move::RevokeAll),
        ];
        prop::collection::vec(one, 0..MAX_LINKS as usize)
    }

    proptest! {
        #![proptest_config(crate::seeded(24))]

        #[test]
        fn a_code_pairs_once_in_its_time_and_a_key_holds_at_one_entrance(moves in moves()) {
            let state = tempfile::tempdir().unwrap();
            let mut pairing = Pairing::new(&Store::open(state.path()).unwrap());
            let here = PairingEntrance { origin: "https://here.example".to_owned(), port: 1 };
            let other_port = PairingEntrance { port: 2, ..here.clone() };
            let other_origin = PairingEntrance { origin: "https://there.example".to_owned(), port: 1 };
            let mut codes: Vec<(String, i64)> = Vec::new();
            let mut keys: Vec<(String, bool)> = Vec::new();
            for step in moves {
                match step {
                    Move::Mint => {
                        codes.push((pairing.mint().unwrap(), pairing.now + LINK_MINUTES * 60));
                    }
                    Move::Pair(_) if codes.is_empty() => {}
                    Move::Pair(index) => {
                        let (code, expires) = index.get_mut(&mut codes);
                        let key = pairing.pair(code, "Browser", &here).unwrap();
                        prop_assert_eq!(key.is_some(), *expires > pairing.now);
                        *expires = 0;
                        keys.extend(key.map(|key| (key, true)));
                    }
                    Move::Wait(seconds) => {
                        pairing.now += seconds;
                        keys.iter_mut().for_each(|(_, holds)| *holds &= seconds < IDLE_SECONDS);
                    }
                    Move::RevokeAll => {
                        pairing.revoke(None).unwrap();
                        codes.iter_mut().for_each(|(_, expires)| *expires = 0);
                        keys.iter_mut().for_each(|(_, holds)| *holds = false);
                    }
                }
                for (key, holds) in &keys {
                    let opens = |entrance| pairing.verify(key, entrance).unwrap().is_some();
                    let opened = [&here, &other_port, &other_origin].map(opens);
                    prop_assert_eq!(opened, [*holds, false, false]);
                }
            }
        }
    }
}
