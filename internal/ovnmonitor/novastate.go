package ovnmonitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

const (
	novaStateFile    = "ovnmonitor-nova.json"
	novaStateVersion = 1
)

// novaState is what the monitor knew when it last ran, by port id.
type novaState struct {
	Version int      `json:"version"`
	Active  []string `json:"active"`
	// Owed holds the ports of whose status Nova may not have heard.
	Owed []string `json:"owed"`
}

func readNovaState(path string) (*novaState, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var state novaState
	if err := json.Unmarshal(text, &state); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if state.Version != novaStateVersion {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d", path, state.Version, novaStateVersion)
	}
	return &state, nil
}

// write replaces the file in one step.
func (state *novaState) write(path string) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(state), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
