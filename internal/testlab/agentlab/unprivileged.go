package agentlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	// NeutronUID is the user and the group neutron in kolla's images.
	NeutronUID = 42435
	// containerfile is the recipe's path from the folder of a suite in test/e2e.
	containerfile = "../../../packaging/containers/Containerfile"
)

// AsInContainer is [Self] for l2agent or agentctl as the container recipe installs them: the program
// runs as [NeutronUID], with the file capabilities that the recipe gives it.
func AsInContainer(t testlab.T, name string) string {
	t.Helper()
	testlab.Need(t, "setcap")
	recipe, err := os.ReadFile(containerfile)
	testlab.Check(t, err)
	setcap := regexp.MustCompile(`setcap (\S+) /usr/local/bin/` + name).FindSubmatch(recipe)
	if setcap == nil {
		t.Fatalf("%s gives %s no capabilities", containerfile, name)
	}
	script := Unprivileged(t, name)
	testlab.Run(t, exec.Command(testlab.Program("setcap"), string(setcap[1]), filepath.Join(filepath.Dir(script), name)))
	return script
}

// Unprivileged is [Self] for a program that runs as [NeutronUID], with no capabilities.
func Unprivileged(t testlab.T, name string) string {
	t.Helper()
	testlab.NeedRoot(t)
	testlab.Need(t, "setpriv")
	dir := testlab.TempDir(t)
	testlab.Check(t, os.Chown(dir, NeutronUID, NeutronUID))
	self, err := os.Executable()
	testlab.Check(t, err)
	program := filepath.Join(dir, name)
	testlab.Run(t, exec.Command("install", self, program))
	script := fmt.Sprintf("#!/bin/sh\nexec setpriv --reuid=%d --regid=%[1]d --clear-groups %s \"$@\"\n", NeutronUID, program)
	testlab.Check(t, os.WriteFile(program+".sh", []byte(script), 0o755))
	return program + ".sh"
}
