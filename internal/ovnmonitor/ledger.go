package ovnmonitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

const (
	ledgerName    = "ovnmonitor-nova.json"
	ledgerVersion = 1
)

// ledger is what the monitor knew when it last ran, by port id.
type ledger struct {
	Version int      `json:"version"`
	Active  []string `json:"active"`
	// Owed holds the ports of whose status Nova may not have heard.
	Owed []string `json:"owed"`
}

func readLedger(path string) (*ledger, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var l ledger
	if err := json.Unmarshal(text, &l); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if l.Version != ledgerVersion {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d", path, l.Version, ledgerVersion)
	}
	return &l, nil
}

// write replaces the file in one step.
func (l *ledger) write(path string) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(l), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func setOf(ids []string) map[string]bool {
	set := make(map[string]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
