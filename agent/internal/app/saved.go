package app

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/topology"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source/saved"
)

func savedStateDir(cfg *config.Config) string { return filepath.Join(cfg.StatePath, "saved-state") }

func savedStateOptions(cfg *config.Config, log *logrus.Entry) saved.Options {
	agent := cfg.Agent
	// This text is stored, and a state with any other is set aside.
	settings := fmt.Sprintf("standalone=%t local_ip=%s tunnel_types=%s l2_population=%t distributed_routing=%t trunks=%t security_groups=%t",
		isStandalone(cfg), cfg.OVS.LocalIP, slices.Sorted(slices.Values(agent.TunnelTypes)), agent.L2Population, agent.DistributedRouting,
		cfg.OVS.TrunkEnabled, cfg.SecurityGroup.Enforced())
	return saved.Options{
		Dir: savedStateDir(cfg), MaxAge: agent.SavedStateMaxAge, Host: cfg.Host, Machine: saved.ThisMachine(), Settings: settings,
		TunnelTypes: agent.TunnelTypes, Log: log,
	}
}

// loadSavedState comes once the switch is ours, and before anything is written to it.
func (s *Service) loadSavedState() {
	switch {
	case s.saved != nil:
		s.saved.Load(s.markOnSwitch())
	case !s.Config.DryRun:
		_ = os.RemoveAll(savedStateDir(s.Config)) // The switch loses its mark, so files that stay are never used.
	}
}

func (s *Service) markOnSwitch() string {
	brInt, _ := s.db.Bridge(s.Config.OVS.IntegrationBridge)
	return topology.MarkOf(brInt)
}

func (s *Service) stateMark() string {
	switch {
	case s.saved != nil:
		return s.saved.Mark()
	case s.Config.DryRun:
		return s.markOnSwitch()
	default:
		return ""
	}
}
