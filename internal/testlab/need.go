package testlab

import (
	"os"
	"os/exec"
)

// UnitOnly reports whether this is "make test-unit". Every test that needs root or an outside program is then
// skipped, whatever the machine has.
func UnitOnly() bool { return os.Getenv("LAB_UNIT") == "true" }

// Need skips the test if one of the programs is missing, or fails it when CI=true.
// A test must call it before it runs an outside program, or it counts as a unit test.
func Need(t T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		_, err := exec.LookPath(Program(name))
		NeedThat(t, err == nil, name+", which \"make test\" in l2agent's checkout installs")
	}
}

// NeedRoot skips the test unless it runs as root, or fails it when CI=true.
func NeedRoot(t T) {
	t.Helper()
	NeedThat(t, os.Geteuid() == 0, "root, to make network namespaces")
}

// NeedThat is [Need] for anything else that a machine may lack.
func NeedThat(t T, present bool, what string) {
	t.Helper()
	switch {
	case UnitOnly():
		t.Skipf("not a unit test: this needs %s", what)
	case present:
	case os.Getenv("CI") == "true":
		t.Fatalf("this needs %s", what)
	default:
		t.Skipf("this needs %s", what)
	}
}
