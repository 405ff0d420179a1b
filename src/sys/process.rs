//! Making processes, and replacing this one.

use std::ffi::{CStr, CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::io::{Errno, Result};
use rustix::process::Pid;
use syscalls::{Sysno, syscall};

use super::{check, check_direct};

/// Runs `child` in a copy of this process, which exits with the code it returns.
pub fn fork(child: impl FnOnce() -> i32) -> Result<Pid> {
    // SAFETY: libc makes the allocator usable in the child, and children take no other lock.
    let pid = check(unsafe { libc::fork() })?;
    Ok(Pid::from_raw(pid as i32).unwrap_or_else(|| exit(child())))
}

/// Ends the process at once, leaving alone the buffers that it shares with its parent.
pub fn exit(code: i32) -> ! {
    // SAFETY: always safe.
    unsafe { libc::_exit(code) }
}

/// The arguments or environment of a program, as `execve` wants them.
pub struct Strings<'a> {
    pointers: Vec<*const c_char>,
    _strings: std::marker::PhantomData<&'a CStr>,
}

impl Strings<'_> {
    pub(super) fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

impl<'a> FromIterator<&'a CStr> for Strings<'a> {
    fn from_iter<I: IntoIterator<Item = &'a CStr>>(strings: I) -> Self {
        let pointers = strings.into_iter().map(CStr::as_ptr).chain([ptr::null()]).collect();
        Self { pointers, _strings: std::marker::PhantomData }
    }
}

impl<'a> From<&'a [CString]> for Strings<'a> {
    fn from(strings: &'a [CString]) -> Self {
        strings.iter().map(CString::as_c_str).collect()
    }
}

/// Returns only if the program could not be started.
pub fn exec(path: &CStr, args: &Strings, env: &Strings) -> Errno {
    // SAFETY: both arrays end in a null pointer, and point to strings that outlive them.
    let returned = unsafe { syscall!(Sysno::execve, path.as_ptr(), args.as_ptr(), env.as_ptr()) };
    check_direct(returned).expect_err("execve returns only to fail")
}

/// As `exec`, for an open file and with an empty environment.
pub fn exec_file(file: BorrowedFd, args: &Strings) -> Errno {
    let (fd, args, env) = (file.as_raw_fd(), args.as_ptr(), [ptr::null::<c_char>()]);
    // SAFETY: as in `exec`.
    let returned = unsafe {
        libc::syscall(libc::SYS_execveat, fd, c"".as_ptr(), args, &env, libc::AT_EMPTY_PATH)
    };
    check(returned).expect_err("execveat returns only to fail")
}
