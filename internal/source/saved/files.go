package saved

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const (
	version  = 1
	headName = "head.json"
	// maxSize is for all files together.
	maxSize = 128 << 20
	// maxHeadEdits is the size from which the head's edits go into a part, and maxParts the number from which
	// the parts are made one. So a change costs a write of its own size, and now and then one of the whole state.
	maxHeadEdits = 8 << 10
	maxParts     = 128
)

var errTooLarge = fmt.Errorf("it is over the limit of %d MiB", maxSize>>20)

// envelope is the outside of every file.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Content json.RawMessage `json:"content"`
}

type header struct {
	owner
	// Confirmed is when the state was last known to be current.
	Confirmed time.Time `json:"confirmed"`
}

// head is the content of the one file that is ever replaced. The state is what the parts' entries make, and then its own.
type head struct {
	header
	// Parts holds the checksums by which those files are named.
	Parts []string          `json:"parts"`
	Edits []json.RawMessage `json:"edits"`
}

// lists holds the items of each list, in no order.
type lists = map[listKey][]json.RawMessage

// files is the state on the disk.
type files struct {
	dir string
	// head is as last written. The sizes are those of its first part, its other parts and its own edits.
	head                           head
	firstSize, laterSize, editSize int
}

func partName(checksum string) string { return "part-" + checksum + ".json" }

func checksum(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// read returns fs.ErrNotExist only if nothing is saved.
func (f *files) read() (h head, _ lists, err error) {
	if err := checkPrivate(f.dir); err != nil {
		return h, nil, err
	}
	room := int64(maxSize)
	if _, err := f.readFile(headName, &room, &h); err != nil {
		return h, nil, err
	}
	var edits []json.RawMessage
	for _, want := range h.Parts {
		var part []json.RawMessage
		sum, err := f.readFile(partName(want), &room, &part)
		if errors.Is(err, fs.ErrNotExist) || err == nil && sum != want {
			err = fmt.Errorf("%.80s is missing", partName(want))
		}
		if err != nil {
			return h, nil, err
		}
		edits = append(edits, part...)
	}
	all, err := replay(append(edits, h.Edits...))
	return h, all, err
}

// checkPrivate refuses a folder in which someone else could have written rules.
func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.IsDir() || int(stat.Uid) != os.Geteuid() || info.Mode().Perm()&0o022 != 0 {
		return errors.New("it is not in a folder that only the agent's user can write to")
	}
	return nil
}

// readFile decodes a file's content into target, and takes its size from room.
func (f *files) readFile(name string, room *int64, target any) (sum string, err error) {
	path := filepath.Join(f.dir, name)
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	*room -= info.Size()
	if *room < 0 {
		return "", errTooLarge
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", name)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var e envelope
	err = json.Unmarshal(data, &e)
	switch {
	case e.Version > version:
		return "", fmt.Errorf("%s has format %d, and this release reads %d", name, e.Version, version)
	case err != nil || e.Version != version || checksum(e.Content) != e.SHA256:
		return "", fmt.Errorf("%s is torn or corrupt", name)
	}
	if err := json.Unmarshal(e.Content, target); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return e.SHA256, nil
}

// replay applies entries in order. An item is known by its text, as one run of the agent has written all of them.
func replay(entries []json.RawMessage) (lists, error) {
	counts := map[listKey]map[string]int{}
	for _, text := range entries {
		var e entry[json.RawMessage]
		if err := json.Unmarshal(text, &e); err != nil {
			return nil, fmt.Errorf("an entry cannot be read: %w", err)
		}
		if counts[e.listKey] == nil {
			counts[e.listKey] = map[string]int{}
		}
		for _, item := range e.Remove {
			if counts[e.listKey][string(item)] == 0 {
				return nil, fmt.Errorf("its list %.40q %.64q loses an item that it never had", e.Kind, e.ID)
			}
			counts[e.listKey][string(item)]--
		}
		for _, item := range e.Add {
			counts[e.listKey][string(item)]++
		}
	}
	all := lists{}
	for key, items := range counts {
		for item, count := range items {
			for range count {
				all[key] = append(all[key], json.RawMessage(item))
			}
		}
	}
	return all, nil
}

// setAside keeps only the last folder that was refused.
func (f *files) setAside() (string, error) {
	aside := f.dir + ".refused"
	if err := os.RemoveAll(aside); err != nil {
		return "", err
	}
	return aside, os.Rename(f.dir, aside)
}

func (f *files) due() bool {
	return len(f.head.Parts) >= maxParts || f.laterSize > max(f.firstSize, maxParts*maxHeadEdits)
}

// write adds edits to the state or, with whole, replaces it. It takes effect with the head, in one step.
func (f *files) write(h header, edits []edit, whole bool) error {
	if whole {
		*f = files{dir: f.dir}
		if err := os.Mkdir(f.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := errors.Join(checkPrivate(f.dir), syncDir(filepath.Dir(f.dir))); err != nil {
			return err
		}
	}
	f.head.header = h
	for _, e := range edits {
		text, err := json.Marshal(e)
		if err != nil {
			return err
		}
		f.head.Edits = append(f.head.Edits, text)
		f.editSize += len(text) + 1
	}
	const envelopes = maxParts << 10
	if f.firstSize+f.laterSize+f.editSize+envelopes > maxSize {
		return errTooLarge
	}
	if whole || f.editSize > maxHeadEdits {
		if err := f.writePart(); err != nil {
			return err
		}
	}
	if _, err := f.writeFile(f.head, func(string) string { return headName }); err != nil || !whole {
		return err
	}
	return f.removeAllBut(headName, partName(f.head.Parts[0]))
}

// writePart moves the head's edits into a file of their own.
func (f *files) writePart() error {
	sum, err := f.writeFile(f.head.Edits, partName)
	if len(f.head.Parts) == 0 {
		f.firstSize = f.editSize
	} else {
		f.laterSize += f.editSize
	}
	f.head.Parts = append(f.head.Parts, sum)
	f.head.Edits = nil
	f.editSize = 0
	return err
}

// writeFile returns once the file would outlast a power cut.
func (f *files) writeFile(content any, name func(checksum string) string) (sum string, err error) {
	text, err := json.Marshal(content)
	if err != nil {
		return "", err
	}
	sum = checksum(text)
	data, err := json.Marshal(envelope{Version: version, SHA256: sum, Content: text})
	if err != nil {
		return "", err
	}
	err = renameio.WriteFile(filepath.Join(f.dir, name(sum)), data, 0o600, renameio.WithTempDir(f.dir))
	if err != nil {
		return "", err
	}
	return sum, syncDir(f.dir)
}

// remove needs no room on the disk. It returns once no power cut can bring the state back.
func (f *files) remove() error {
	err := os.Remove(filepath.Join(f.dir, headName))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = syncDir(f.dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_ = f.removeAllBut() // Without the head, they only take room.
	return nil
}

func (f *files) removeAllBut(names ...string) error {
	if err := checkPrivate(f.dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if !slices.Contains(names, entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(f.dir, entry.Name())))
		}
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
