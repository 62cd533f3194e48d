//! Installs and verifies the pinned OpenCode and Bun.
