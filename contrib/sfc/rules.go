package sfc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/l2agent/l2agent/extensions"
)

const (
	stateFile    = "rules.json"
	stateVersion = 1
)

// The headers that carry a packet's place in its chain.
const (
	mpls = "mpls"
	nsh  = "nsh"
)

// rule is the server's flow rule: one port pair's part in one node of a chain. A source node has only an egress port.
type rule struct {
	ID       string `json:"id"`
	NodeType string `json:"node_type"`
	// Forward is false on the way back through a symmetric chain.
	Forward bool   `json:"fwd_path"`
	Ingress string `json:"ingress"`
	Egress  string `json:"egress"`
	// Path and Index are what a packet bears as it leaves this node. It arrives with an index one higher.
	Path  uint32 `json:"nsp"`
	Index uint8  `json:"nsi"`
	// Header is the chain's. Understood is the same if the function reads it, and empty if the switch has to act for it.
	Header      string       `json:"pc_corr"`
	Understood  string       `json:"pp_corr"`
	Classifiers []classifier `json:"add_fcs"`
	// NextGroup is 0 at the chain's end.
	NextGroup int   `json:"next_group_id"`
	NextHops  []hop `json:"next_hops"`

	Tap         bool      `json:"tap_enabled"`
	BranchPoint bool      `json:"branch_point"`
	Branch      *struct{} `json:"branch_info"`
}

// hop is a port pair of the next group.
type hop struct {
	IngressMAC string `json:"in_mac_address"`
	EgressMAC  string `json:"mac_address"`
	Weight     uint64 `json:"weight"`
	NetworkID  string `json:"net_uuid"`
	Tap        bool   `json:"tap_enabled"`
}

func (r rule) isSource() bool { return r.NodeType == "src_node" }

// ports returns those by which packets enter and leave.
func (r rule) ports() (in, out string) {
	if !r.Forward && !r.isSource() {
		return r.Egress, r.Ingress
	}
	return r.Ingress, r.Egress
}

// unsupported says why a rule is left out altogether.
func (r rule) unsupported() error {
	const maxMPLSPath = 1<<12 - 1
	switch {
	case r.Tap || len(r.NextHops) > 0 && r.NextHops[0].Tap:
		return errors.New("port pair groups with tap_enabled are not supported; use taas")
	case r.BranchPoint || r.Branch != nil:
		return errors.New("service graphs are not supported; use chains alone")
	case r.Header != mpls && r.Header != nsh || r.Understood != "" && r.Understood != r.Header:
		return fmt.Errorf("correlation %.20q with a function's %.20q is not supported; use mpls or nsh for both", r.Header, r.Understood)
	case r.Header == mpls && r.Path > maxMPLSPath:
		return fmt.Errorf("an MPLS label has room for a chain_id up to %d; choose a lower one, or nsh", maxMPLSPath)
	}
	return nil
}

// knownRules is the server's last answer for each port. It is kept in a file, so that ports come up with their
// chains while the server is away.
type knownRules struct {
	Version int               `json:"version"`
	Ports   map[string][]rule `json:"ports"`
}

// loadRules starts afresh if the file is bad, as the server can tell all again.
func loadRules(api *extensions.API) (knownRules, error) {
	none := knownRules{Version: stateVersion, Ports: map[string][]rule{}}
	dir, err := api.StateDir()
	if err != nil {
		return none, err
	}
	path := filepath.Join(dir, stateFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	}
	var known knownRules
	if err == nil {
		err = json.Unmarshal(text, &known)
	}
	if err != nil || known.Version != stateVersion || known.Ports == nil {
		api.Log().WithField("path", path).WithError(err).Warn("the saved chains cannot be read, so ports wait for the server")
		return none, nil
	}
	return known, nil
}

// save removes a file that it cannot bring up to date.
func (k knownRules) save(api *extensions.API) error {
	dir, err := api.StateDir()
	if err != nil || api.Host().DryRun {
		return err
	}
	path := filepath.Join(dir, stateFile)
	text, err := json.Marshal(k)
	if err == nil {
		err = renameio.WriteFile(path, text, 0o600)
	}
	if err != nil {
		_ = os.Remove(path) // The first error says what is wrong.
		return fmt.Errorf("the chains cannot be saved, and so will wait for the server after a restart: %w", err)
	}
	return nil
}
