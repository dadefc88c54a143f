package extensions

import "github.com/l2agent/l2agent/internal/extapi"

// StateDir returns a folder that is the extension's alone, under state_path, for what it has to know after a restart.
// It makes the folder, which only the agent's user can read. The agent never removes it.
// In a dry run it makes nothing, and the extension should only read.
func (a *API) StateDir() (string, error) {
	return extapi.StateDir(a.host().Config, a.host().Owner.Name)
}
