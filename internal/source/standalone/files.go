package standalone

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	path string
	info os.FileInfo
}

// readFiles returns the files as they were at one moment: half of an update must not meet half of the last.
func readFiles(path string) ([]file, error) {
	before, err := listFiles(path)
	if err != nil {
		return nil, err
	}
	var size int64
	files := make([]file, len(before))
	for i, f := range before {
		size += f.info.Size()
		if size > maxBytes {
			return nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxBytes>>20)
		}
		files[i].path = f.path
		files[i].data, err = watchfile.Read(f.path, maxBytes)
		if err != nil {
			return nil, err
		}
	}
	after, err := listFiles(path)
	if err != nil || !slices.EqualFunc(before, after, func(a, b listed) bool {
		return a.path == b.path && os.SameFile(a.info, b.info) && a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime())
	}) {
		return nil, fmt.Errorf("%s: %w", path, watchfile.ErrBusy)
	}
	return files, nil
}

func listFiles(path string) ([]listed, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%w; create it, or correct [standalone] path", err)
	}
	if !info.IsDir() {
		return []listed{{path, info}}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []listed
	for _, entry := range entries {
		name := entry.Name()
		if ext := strings.ToLower(filepath.Ext(name)); ext != ".yaml" && ext != ".yml" || strings.ContainsAny(name[:1], ".#~") {
			continue
		}
		if len(files) == maxFiles {
			return nil, fmt.Errorf("%s is over the limit of %d files", path, maxFiles)
		}
		info, err := os.Stat(filepath.Join(path, name))
		if err != nil {
			return nil, err
		}
		files = append(files, listed{filepath.Join(path, name), info})
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no *.yaml or *.yml file; add one, or correct [standalone] path", path)
	}
	return files, nil
}

// lacksAny reports whether a file of old is not among files, which are sorted by path.
func lacksAny(files, old []file) bool {
	return slices.ContainsFunc(old, func(f file) bool {
		_, found := slices.BinarySearchFunc(files, f, func(a, b file) int { return strings.Compare(a.path, b.path) })
		return !found
	})
}
