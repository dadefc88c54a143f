package standalone

import (
	"crypto/sha256"
	"time"

	"golang.org/x/sys/unix"
)

// An edit may leave a file's times as they were for up to one tick of the file system's clock. These are well above that.
const (
	fineTick   = 50 * time.Millisecond
	coarseTick = 3 * time.Second
)

const zfsMagic = 0x2fc12fc1

// stamp is what can be known of a file without reading it. A writer can put the size and the mtime back, but not the ctime.
type stamp struct {
	dev, ino     uint64
	size         int64
	mtime, ctime unix.Timespec
}

func stampOf(st *unix.Stat_t) stamp { return stamp{st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim} }

func (s stamp) tick() time.Duration {
	if s.ctime.Nsec == 0 {
		return coarseTick
	}
	return fineTick
}

// version is a file as it was last read.
type version struct {
	stamp    stamp
	checksum [sha256.Size]byte
	// firstSeen is when the file was first seen with this stamp. It is not taken from the ctime, as the clock may have been set.
	firstSeen time.Time
	// settled is true if any edit since the read must have changed the stamp.
	settled bool
}

// versions is by path.
type versions map[string]version

// next returns the version of a file that was listed before now, and read after it.
func (v version) next(f listed, data []byte, now time.Time) version {
	next := version{stamp: f.stamp, checksum: sha256.Sum256(data), firstSeen: now}
	if next.stamp == v.stamp {
		next.firstSeen = v.firstSeen
		next.settled = now.Sub(v.firstSeen) > f.stamp.tick() && keepsCtime(f.path)
	}
	return next
}

// lacksAny reports whether a file of old is gone.
func (v versions) lacksAny(old versions) bool {
	for path := range old {
		if _, found := v[path]; !found {
			return true
		}
	}
	return false
}

// keepsCtime reports whether a file is on a file system that is known to show each edit in the ctime at once.
// Those on a network cache it, and some others make it up.
func keepsCtime(path string) bool {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil {
		return false
	}
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC,
		unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}
