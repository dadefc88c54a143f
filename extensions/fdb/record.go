package fdb

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/l2agent/l2agent/rpc/resource"
)

const recordVersion = 1

// record is the file by which the next run knows which entries to remove.
type record struct {
	Version int             `json:"version"`
	Entries []recordedEntry `json:"entries"`
}

type recordedEntry struct {
	Device string       `json:"device"`
	MAC    resource.MAC `json:"mac_address"`
	Owned  bool         `json:"owned"`
}

// readRecord returns an empty map along with any error.
func readRecord(path string) (map[entry]bool, error) {
	owned := map[entry]bool{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return owned, nil
	}
	if err != nil {
		return owned, err
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return owned, fmt.Errorf("%s: %w", path, err)
	}
	if r.Version != recordVersion {
		return owned, fmt.Errorf("%s has version %d, and this agent knows only %d", path, r.Version, recordVersion)
	}
	for _, e := range r.Entries {
		owned[entry{e.Device, e.MAC}] = e.Owned
	}
	return owned, nil
}

// save does not wait for the disk, as the entries do not outlast the kernel either.
func (t *table) save(path string) error {
	if maps.Equal(t.owned, t.saved) {
		return nil
	}
	r := record{Version: recordVersion, Entries: []recordedEntry{}}
	for _, e := range slices.SortedFunc(maps.Keys(t.owned), compareEntries) {
		r.Entries = append(r.Entries, recordedEntry{e.device, e.mac, t.owned[e]})
	}
	data, err := json.Marshal(r)
	if err == nil {
		err = os.WriteFile(path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		return fmt.Errorf("cannot record the entries, so a restart could leave some behind: %w", err)
	}
	t.saved = maps.Clone(t.owned)
	return nil
}
