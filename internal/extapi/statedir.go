package extapi

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// StateDir returns the folder of an extension of either agent, and makes it unless this is a dry run.
func StateDir(cfg *config.Config, extension string) (string, error) {
	dir := filepath.Join(cfg.StatePath, "extension-state", extension)
	if cfg.DryRun {
		return dir, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("%w; let the agent write to state_path", err)
	}
	return dir, nil
}
