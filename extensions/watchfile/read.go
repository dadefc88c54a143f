package watchfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ErrBusy means that a file is open for writing, or changed while it was read. Keep what was read last:
// Watch calls again when the writer has finished.
var ErrBusy = errors.New("the file is being written")

// Read returns the content of a regular file of at most limit bytes, or an error that wraps ErrBusy.
//
// Read sees a writer that has paused only where it may take a lease: on a local file system, as the
// file's owner or with CAP_LEASE. Elsewhere it sees only changes made during the read.
func Read(path string, limit int64) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would hang.
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	fd := int(f.Fd())
	if lease(fd) == writerPresent {
		return nil, fmt.Errorf("%s: %w", path, ErrBusy)
	}
	defer release(fd)

	var before, after unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if before.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	if before.Size > limit {
		return nil, fmt.Errorf("%s has %d bytes, over the limit of %d", path, before.Size, limit)
	}
	data := make([]byte, before.Size)
	_, err = io.ReadFull(f, data)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	if err != nil || unix.Fstat(fd, &after) != nil || before.Size != after.Size || before.Mtim != after.Mtim {
		return nil, fmt.Errorf("%s: %w", path, ErrBusy)
	}
	return data, nil
}

type writerState int

const (
	writerUnknown writerState = iota
	writerAbsent
	writerPresent
)

// lease asks for a read lease, which the kernel grants only while nobody has the file open for writing.
// A writer that comes later waits for the release; the SIGIO that announces it is ignored by Go.
func lease(fd int) writerState {
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return writerUnknown
	}
	switch uint32(fs.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		// These also answer EAGAIN when the server has delegated nothing.
		return writerUnknown
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	switch {
	case err == nil:
		return writerAbsent
	case errors.Is(err, unix.EAGAIN):
		return writerPresent
	}
	return writerUnknown
}

// release does not wait for close, as a child between fork and exec shares the descriptor.
func release(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) }

func probeWriter(path string) writerState {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return writerUnknown
	}
	defer func() { _ = unix.Close(fd) }()
	defer release(fd)
	return lease(fd)
}
