package standalone

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/extensions/watchfile"
)

// The limits apply to all files together.
const (
	maxBytes = 16 << 20
	maxFiles = 10_000
)

type file struct {
	path string
	data []byte
}

type listed struct {
	path  string
	stamp stamp
}

// readFiles reads every file afresh.
func readFiles(path string) ([]file, error) {
	files, _, err := readChanged(path, nil)
	return files, err
}

// readChanged returns the files whose content is not the known one, and the versions of all. They are as they were
// at one moment: half of an update must not meet half of the last.
func readChanged(path string, known versions) (changed []file, present versions, err error) {
	before, err := listFiles(path)
	if err != nil {
		return nil, nil, err
	}
	now := time.Now()
	var size int64
	present = make(versions, len(before))
	for _, f := range before {
		size += f.stamp.size
		if size > maxBytes {
			return nil, nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxBytes>>20)
		}
		last := known[f.path]
		if last.settled && last.stamp == f.stamp {
			present[f.path] = last
			continue
		}
		data, err := watchfile.Read(f.path, maxBytes)
		if err != nil {
			return nil, nil, err
		}
		present[f.path] = last.next(f, data, now)
		if present[f.path].checksum != last.checksum {
			changed = append(changed, file{f.path, data})
		}
	}
	after, err := listFiles(path)
	if err != nil || !slices.Equal(before, after) {
		return nil, nil, fmt.Errorf("%s: %w", path, watchfile.ErrBusy)
	}
	return changed, present, nil
}

func listFiles(path string) ([]listed, error) {
	var st unix.Stat_t
	if err := stat(unix.AT_FDCWD, path, &st); err != nil {
		return nil, fmt.Errorf("%w; create it, or correct [standalone] path", &os.PathError{Op: "stat", Path: path, Err: err})
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return []listed{{path, stampOf(&st)}}, nil
	}
	return listFolder(path)
}

// listFolder is run twice for each edit, so it looks each name up in the open folder, and not by its whole path.
func listFolder(path string) ([]listed, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, isIgnored)
	if len(names) == 0 {
		return nil, fmt.Errorf("%s holds no *.yaml or *.yml file; add one, or correct [standalone] path", path)
	}
	if len(names) > maxFiles {
		return nil, fmt.Errorf("%s is over the limit of %d files", path, maxFiles)
	}
	slices.Sort(names)
	fd := int(folder.Fd())
	files := make([]listed, len(names))
	for i, name := range names {
		files[i].path = filepath.Join(path, name)
		var st unix.Stat_t
		if err := stat(fd, name, &st); err != nil {
			return nil, &os.PathError{Op: "stat", Path: files[i].path, Err: err}
		}
		files[i].stamp = stampOf(&st)
	}
	return files, nil
}

func isIgnored(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return ext != ".yaml" && ext != ".yml" || strings.ContainsAny(name[:1], ".#~")
}

// stat tries again after a signal, which can interrupt it on a network file system.
func stat(folder int, name string, st *unix.Stat_t) error {
	for {
		err := unix.Fstatat(folder, name, st, 0)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
