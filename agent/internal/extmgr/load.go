package extmgr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/agent/internal/extrun"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

// Load makes the extensions that cfg enables, in its order, and gives them their options.
func Load(cfg *config.Config, defs []extensions.Definition) ([]Member, error) {
	defs, err := withExternal(cfg, defs)
	if err != nil {
		return nil, err
	}
	picked, err := extrun.Pick(cfg, defs)
	var loaded []Member
	errs := []error{err}
	for _, ext := range picked {
		name := ext.Name()
		m := Member{
			Extension: ext, required: config.HasExtension(cfg.Agent.RequiredExtensions, name),
			optional: config.HasExtension(cfg.Agent.OptionalExtensions, name),
		}
		errs = append(errs, m.configure(cfg))
		loaded = append(loaded, m)
	}
	return loaded, errors.Join(append(errs, checkBridges(cfg, loaded))...)
}

// checkBridges refuses a bridge that would have two owners.
func checkBridges(cfg *config.Config, members []Member) error {
	const agent = "the agent"
	holders := map[string]string{cfg.OVS.IntegrationBridge: agent, cfg.OVS.TunnelBridge: agent}
	for _, m := range cfg.OVS.BridgeMappings {
		holders[m.Bridge] = agent
	}
	for _, m := range members {
		for _, name := range m.Needs.Bridges {
			if holder := holders[name]; holder != "" {
				return fmt.Errorf("extension %s wants bridge %s for itself, and %s has it; rename one of the two", m.Extension.Name(), name, holder)
			}
			holders[name] = "extension " + m.Extension.Name()
		}
	}
	return nil
}

// configure gives the extension its options, and then asks for its needs.
func (m *Member) configure(cfg *config.Config) error {
	if err := extrun.Configure(cfg, m.Extension); err != nil {
		return err
	}
	declarer, ok := m.Extension.(extensions.Declarer)
	if !ok {
		return nil
	}
	m.Needs = declarer.Needs()
	if err := checkNeeds(m.Needs); err != nil {
		return fmt.Errorf("extension %s: %w", m.Extension.Name(), err)
	}
	return nil
}

// withExternal adds a stand-in for each extension that is a program of its own.
func withExternal(cfg *config.Config, defs []extensions.Definition) ([]extensions.Definition, error) {
	defs = slices.Clip(defs)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(cfg.Agent.ExternalExtensions))) {
		if !slices.Contains(cfg.Agent.Extensions, name) {
			return nil, fmt.Errorf("[agent] external_extensions: %s is not loaded; add it to [agent] extensions, which gives its rank", name)
		}
		defs = append(defs, func() extensions.Extension { return external.New(name, cfg) })
	}
	return defs, nil
}
