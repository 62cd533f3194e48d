//! Starts, confines and reaps the Bun workers.
