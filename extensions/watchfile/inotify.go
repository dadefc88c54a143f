package watchfile

import (
	"context"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// anyName stands for every entry of a folder that is not hidden.
	anyName = "/"
	// maxLinks is the kernel's own limit on the symbolic links in one path.
	maxLinks = 40

	entryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ATTRIB
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
)

// write is the latest sign of a writer on a file.
type write struct {
	open bool
	at   time.Time
}

// watchedInode is a watched inode, and the names in it that matter; "" is the inode itself.
type watchedInode struct {
	path  string
	names map[string]bool
}

// fileWatch is the watch on a regular file of the folder, and the file as it was just after the watch was added.
type fileWatch struct {
	wd    int
	stamp stamp
}

// notifier wraps inotify, which unlike portable libraries tells when a writer closes a file.
// If the user's quota of instances is spent, it has no file and only waits, which leaves the poll.
type notifier struct {
	fd            int
	file          *os.File
	watches, next map[int]watchedInode
	// writes is keyed by path without symbolic links.
	writes map[string]write
	// quiet holds, by path, the files that have had no event since their watch was added.
	quiet map[string]fileWatch
	buf   []byte
}

func newNotifier() *notifier {
	n := &notifier{writes: map[string]write{}, quiet: map[string]fileWatch{}, buf: make([]byte, 16<<10)}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		n.fd = fd
		n.file = os.NewFile(uintptr(fd), "inotify")
	}
	return n
}

func (n *notifier) close() { _ = n.file.Close() }

// interrupt ends a wait. It alone may be called from another goroutine.
func (n *notifier) interrupt() { _ = n.file.SetReadDeadline(time.Unix(0, 1)) }

// begin starts a new set of watches, and end drops those that were not added again.
func (n *notifier) begin() { n.next = make(map[int]watchedInode, len(n.watches)) }

func (n *notifier) end() {
	for wd := range n.watches {
		if _, keep := n.next[wd]; !keep {
			_, _ = unix.InotifyRmWatch(n.fd, uint32(wd))
		}
	}
	n.watches = n.next
	maps.DeleteFunc(n.quiet, func(path string, f fileWatch) bool { return n.watches[f.wd].path != path })
}

// add watches a name in a folder. A failure leaves that name to the poll.
func (n *notifier) add(path, name string) { n.addEvents(path, name, entryEvents|writeEvents) }

// addEvents returns the watch's descriptor, or 0 if there is none.
func (n *notifier) addEvents(path, name string, mask uint32) (wd int) {
	if n.file == nil {
		return 0
	}
	wd, err := unix.InotifyAddWatch(n.fd, path, mask|unix.IN_MASK_ADD)
	if err != nil {
		return 0
	}
	if _, ok := n.next[wd]; !ok {
		n.next[wd] = watchedInode{path, map[string]bool{}}
	}
	n.next[wd].names[name] = true
	return wd
}

// addFile watches a regular file in a watched folder, and returns its stamp. A file that is as it was keeps its watch,
// which makes a scan of a large folder several times cheaper.
func (n *notifier) addFile(path string) (s stamp, found bool) {
	if last, ok := n.quiet[path]; ok {
		s, found = stampOf(path)
		if found && s == last.stamp {
			n.next[last.wd] = n.watches[last.wd]
			return s, true
		}
	}
	wd := n.addEvents(path, "", entryEvents|writeEvents)
	s, found = stampOf(path)
	n.quiet[path] = fileWatch{wd, s}
	return s, found
}

// follow resolves path from dir as the kernel would, watching each step, and returns where it leads.
func (n *notifier) follow(dir, path string) string {
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		if name == "" {
			continue
		}
		if len(rest) == 0 {
			n.add(dir, name)
		} else {
			// Writes in a folder such as /tmp are many, and cannot change the way through it.
			n.addEvents(dir, name, entryEvents)
		}
		step := filepath.Join(dir, name)
		target, err := os.Readlink(step)
		if err != nil || links == maxLinks {
			dir = step
			continue
		}
		links++
		if filepath.IsAbs(target) {
			dir = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	// A file that is mounted into a container is written through another folder.
	n.add(dir, "")
	return dir
}

// wait reports whether something that matters happened within the time given.
func (n *notifier) wait(ctx context.Context, limit time.Duration) bool {
	if n.file == nil {
		select {
		case <-ctx.Done():
		case <-time.After(limit):
		}
		return false
	}
	_ = n.file.SetReadDeadline(time.Now().Add(limit))
	for ctx.Err() == nil {
		size, err := n.file.Read(n.buf)
		if err != nil {
			break
		}
		if n.record(n.buf[:size]) {
			n.drain()
			return true
		}
	}
	return false
}

// drain reads the events that are waiting, and reports whether any matters.
func (n *notifier) drain() (matters bool) {
	for n.file != nil {
		size, err := unix.Read(n.fd, n.buf)
		if err != nil || size <= 0 {
			break
		}
		matters = n.record(n.buf[:size]) || matters
	}
	return matters
}

func (n *notifier) record(events []byte) (matters bool) {
	for len(events) >= unix.SizeofInotifyEvent {
		wd := int(int32(binary.NativeEndian.Uint32(events)))
		mask := binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
		events = events[end:]

		watched := n.watches[wd]
		if mask&unix.IN_Q_OVERFLOW == 0 && !watched.names[name] && (!watched.names[anyName] || strings.HasPrefix(name, ".")) {
			continue
		}
		matters = true
		path := filepath.Join(watched.path, name)
		delete(n.quiet, path)
		switch {
		case mask&unix.IN_Q_OVERFLOW != 0:
			clear(n.quiet)
		case mask&unix.IN_MODIFY != 0:
			n.writes[path] = write{open: true, at: time.Now()}
		case mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) != 0:
			n.writes[path] = write{}
		case mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0:
			delete(n.writes, path)
		case mask&unix.IN_CREATE != 0:
			// A new link has content at once, and no close follows it.
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
				n.writes[path] = write{open: true, at: time.Now()}
			}
		}
	}
	return matters
}
