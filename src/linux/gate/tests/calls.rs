//! What each call is taken to mean.

use super::{Run, WAYS, check, python};

#[test]
fn opens_that_can_change_a_file_are_seen() {
    let program = "
for name, flags in [('a', os.O_WRONLY), ('b', os.O_RDWR), ('c', os.O_TRUNC), ('new', os.O_CREAT)]:
    os.open(name, flags)
os.truncate('d', 0)
how = lambda flags, resolve: struct.pack('QQQ', flags, 0, resolve)
assert call(437, -100, b'a', how(os.O_RDONLY, 0), 24) is True
assert call(437, -100, b'b', how(os.O_WRONLY, 0), 24) is True
assert call(437, os.open('sub', os.O_PATH), b'/../../e', how(os.O_WRONLY, 0x10), 24) is True";
    let calls = ["write a", "write b", "write c", "node new", "write d", "write b", "write sub/e"];
    check("mkdir sub; touch a b c d sub/e", &python(program), &calls);
}

#[test]
fn calls_that_change_nothing_are_not_judged_and_fail_as_ever() {
    let program = "
def fails(code, function, *arguments):
    try: function(*arguments)
    except OSError as error: assert error.errno == code, (error, arguments)
    else: assert False, arguments
for name, flags in [('a', 0), ('a', os.O_CREAT), ('a', os.O_PATH | os.O_RDWR), ('pipe', os.O_RDWR)]:
    os.open(name, flags)
fails(errno.ENOENT, os.open, 'missing', os.O_WRONLY)
fails(errno.ENOENT, os.mkdir, 'missing/x')
fails(errno.ENOENT, os.mkdir, '')
fails(errno.ENOENT, os.unlink, 'missing')
fails(errno.ENOTDIR, os.mkdir, 'a/x')
fails(errno.ENOTDIR, os.rmdir, 'link/')
fails(errno.EINVAL, os.rmdir, 'sub/.')
fails(errno.EEXIST, os.mkdir, 'sub')
fails(errno.EEXIST, os.open, 'loop', os.O_CREAT | os.O_EXCL)
fails(errno.ELOOP, os.open, 'loop', os.O_CREAT)
fails(errno.ELOOP, os.open, 'link', os.O_WRONLY | os.O_NOFOLLOW)
fails(errno.ENAMETOOLONG, os.mkdir, 'x' * 300)
fails(errno.ENAMETOOLONG, os.mkdir, 'x/' * 3000)
fails(errno.EBADF, os.fchmod, 99, 0)
os.fchmod(os.pipe()[0], 0o600)
assert libc.mkdir(None, 0) == -1 and ctypes.get_errno() == errno.EFAULT
assert libc.renameat2(-100, b'a', -100, b'sub', 1) == -1";
    let setup = "mkdir sub; touch a; mkfifo pipe; ln -s sub link; ln -s loop loop";
    check(setup, &python(program), &[]);
}

#[test]
fn names_are_made_moved_and_removed() {
    let program = "
os.mkdir('d/')
d = os.open('d', 0)
os.mkdir('e', dir_fd=d)
os.mkfifo('pipe', dir_fd=d)
os.symlink('../a', 'link', dir_fd=d)
os.link('d/link', 'same-link', follow_symlinks=False)
os.link('link', 'same-file', src_dir_fd=d, follow_symlinks=True)
os.rename('same-link', 'moved', dst_dir_fd=d)
assert libc.renameat2(-100, b'a', d, b'e', 2) == 0
os.unlink('link', dir_fd=d)
os.rmdir('a//')
nameless = os.open('.', os.O_TMPFILE | os.O_WRONLY)
os.link(f'/proc/self/fd/{nameless}', 'named', dst_dir_fd=d, follow_symlinks=True)";
    let calls = [
        "folder d",
        "folder d/e",
        "node d/pipe",
        "symlink d/link \"../a\"",
        "link d/link same-link",
        "link a same-file",
        "rename same-link d/moved",
        "exchange a d/e",
        "remove d/link",
        "remove a",
        "link - d/named",
    ];
    check("touch a", &python(program), &calls);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_old_calls_are_seen() {
    let program = "
for it in [(2, b'a', 0o101, 0o600), (85, b'b', 0o600), (133, b'c', 0o10600, 0), (88, b'a', b'd'),
           (86, b'a', b'e'), (82, b'e', b'f'), (90, b'f', 0o640), (87, b'f')]:
    assert call(*it) is True, it";
    let calls = [
        "node a",
        "node b",
        "node c",
        "symlink d \"a\"",
        "link a e",
        "rename e f",
        "chmod f 640",
        "remove f",
    ];
    check("", &python(program), &calls);
}

#[test]
fn modes_are_seen_however_they_are_set() {
    let program = "
os.chmod('link', 0o601)
os.fchmod(os.open('a', 0), 0o602)
call(452, os.open('a', os.O_PATH), b'', 0o603, 0x1000)
os.chmod('sub/..', 0o704)
os.chmod('sub/.', 0o705)
entries = [struct.pack('HHi', tag, bits, -1) for tag, bits in [(1, 7), (4, 5), (32, 1)]]
access = struct.pack('I', 2) + b''.join(entries)
libc.setxattr(b'link', b'system.posix_acl_access', access, ctypes.c_size_t(len(access)), 0)
libc.setxattr(b'a', b'user.note', b'x', ctypes.c_size_t(1), 0)";
    let calls = ["a 601", "a 602", "a 603", " 704", "sub 705", "a 751"];
    let calls = calls.map(|call| format!("chmod {call}"));
    let setup = "mkdir sub; touch a; ln -s a link";
    check(setup, &python(program), &calls.each_ref().map(|call| &**call));
}

#[test]
fn links_and_dots_lead_where_they_do_for_the_caller() {
    let setup = r#"mkdir -p a/b; ln -s a/b deep; ln -s "$PWD/deep" far; ln -s far/new dangling"#;
    let script = r#"
        : > deep/../1; : > far//./2; : > dangling; : > "/../..$PWD/3"
        cd a; : > /proc/self/cwd/4; : > "/proc/thread-self/root$PWD/5"
        exec 7< 4 8< b; : > /proc/self/fd/7; : > /dev/fd/8/6
        (: > /dev/stdout) > 7; : > /dev/stderr; : > /dev/null
        rm 4; : > /dev/fd/7; : > '8 (deleted)'; (exec 9< '8 (deleted)'; : > /dev/fd/9)"#;
    let calls = [
        "node a/1",
        "node a/b/2",
        "node a/b/new",
        "node 3",
        "node a/4",
        "node a/5",
        "write a/4",
        "node a/b/6",
        "node a/7",
        "write a/7",
        "remove a/4",
        "node a/8 (deleted)",
        "write a/8 (deleted)",
    ];
    check(setup, script, &calls);
}

#[test]
fn a_file_cannot_be_changed_through_a_name_that_is_gone() {
    let script = "exec 3< twin 2> /dev/null; rm twin
        if echo y > /dev/fd/3 || ln -L /dev/fd/3 again; then exit 1; fi; grep -q x a";
    check("echo x > a; ln a twin", script, &["remove twin"]);
}

#[test]
fn a_thread_has_its_own_folder_and_its_processs_self() {
    let program = "
def work():
    assert libc.unshare(0x200) == 0
    os.chdir('sub')
    for path in ['a', '/proc/self/cwd/b', '/proc/thread-self/cwd/c']: os.mkdir(path)
threading.Thread(target=work).start()";
    check("mkdir sub", &python(program), &["folder sub/a", "folder b", "folder sub/c"]);
}

#[test]
fn a_program_that_asks_not_to_be_dumpable_can_still_write() {
    let program = "
assert libc.prctl(4, 0, 0, 0, 0) == 0
assert libc.prctl(3, 0, 0, 0, 0) == 1
os.mkdir('a')";
    check("", &python(program), &["folder a"]);
}

#[test]
fn a_folder_deeper_than_any_path_is_named() {
    let name = "x".repeat(200);
    let program = format!("for _ in range(25): os.mkdir('{name}'); os.chdir('{name}')");
    for way in WAYS {
        let (output, told, _) = Run::start(way, &python(&program)).finish();
        assert_eq!(output, "status 0\n");
        assert_eq!(told[24], format!("folder {}", vec![name.as_str(); 25].join("/")));
    }
}

#[test]
fn a_callers_own_mounts_and_root_are_seen_through() {
    if !crate::linux::gate::testing::has_user_namespaces() {
        return eprintln!("SKIPPED: this machine gives no user namespaces");
    }
    let program = "
user, group = os.getuid(), os.getgid()
assert libc.unshare(0x10020000) == 0
for name, text in [('setgroups', 'deny'), ('uid_map', f'0 {user} 1'), ('gid_map', f'0 {group} 1')]:
    with open('/proc/self/' + name, 'w') as file: file.write(text)
assert libc.mount(b'real one', b'jail/alias', None, 0x1000, None) == 0
assert libc.mount(b'none', b'private', b'tmpfs', 0, None) == 0
for path in ['jail/alias/a', 'private/b', 'private/c', 'plain']: os.mkdir(path)
os.chroot('jail')
for path in ['/d', '/../e', '/absolute/f']: os.mkdir(path)";
    let setup = "mkdir -p 'real one' jail/alias private; ln -s /alias jail/absolute";
    let calls = ["real one/a", "plain", "jail/d", "jail/e", "real one/f"];
    let calls = calls.map(|path| format!("folder {path}"));
    check(setup, &python(program), &calls.each_ref().map(|call| &**call));
}
