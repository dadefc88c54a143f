package taas

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

const (
	stateFile    = "taps.json"
	stateVersion = 1
)

// The directions, as the guest sees them.
const (
	in   = "IN"
	out  = "OUT"
	both = "BOTH"
)

// taps is what the server has asked of this host, by id. It is kept in a file, because the server repeats no mirror,
// and a flow only to the host of its service.
type taps struct {
	Version  int                  `json:"version"`
	Services map[string]service   `json:"services"`
	Flows    map[string]tapFlow   `json:"flows"`
	Mirrors  map[string]tapMirror `json:"mirrors"`
}

// service is a port that gets copies.
type service struct {
	PortID string `json:"port_id"`
	// Number names the service between hosts: as a tunnel's key, and as a VLAN on the extension's own links.
	Number flow.VLAN `json:"taas_id"`
}

// tapFlow copies a port's traffic to a service.
type tapFlow struct {
	PortID      string    `json:"port_id"`
	Direction   string    `json:"direction"`
	Number      flow.VLAN `json:"taas_id"`
	ServiceHost string    `json:"service_host"`
}

// tapMirror copies a port's traffic into a tunnel for each direction.
type tapMirror struct {
	PortID string     `json:"port_id"`
	Remote netip.Addr `json:"remote_ip"`
	ERSPAN bool       `json:"erspan"`
	// Keys is by direction.
	Keys map[string]uint32 `json:"keys"`
}

func loadTaps(api *extensions.API) (taps, error) {
	t := taps{Version: stateVersion, Services: map[string]service{}, Flows: map[string]tapFlow{}, Mirrors: map[string]tapMirror{}}
	dir, err := api.StateDir()
	if err != nil {
		return t, err
	}
	path := filepath.Join(dir, stateFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &t)
	}
	if err == nil && (t.Version != stateVersion || t.Services == nil || t.Flows == nil || t.Mirrors == nil) {
		err = fmt.Errorf("it is not in format %d", stateVersion)
	}
	if err != nil {
		return t, fmt.Errorf("%s: %w; remove it, and create this host's tap mirrors and flows again", path, err)
	}
	return t, nil
}

func (t taps) save(api *extensions.API) error {
	dir, err := api.StateDir()
	if err != nil || api.Host().DryRun {
		return err
	}
	text, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, stateFile), text, 0o600)
}

func (t taps) clone() taps {
	t.Services = maps.Clone(t.Services)
	t.Flows = maps.Clone(t.Flows)
	t.Mirrors = maps.Clone(t.Mirrors)
	return t
}

// servicesAt returns the numbers of the services that a port has.
func (t taps) servicesAt(portID string) (numbers []flow.VLAN) {
	for _, s := range t.Services {
		if s.PortID == portID {
			numbers = append(numbers, s.Number)
		}
	}
	return numbers
}

func (t taps) involves(portID string) bool {
	for _, f := range t.Flows {
		if f.PortID == portID {
			return true
		}
	}
	for _, m := range t.Mirrors {
		if m.PortID == portID {
			return true
		}
	}
	return len(t.servicesAt(portID)) > 0
}
