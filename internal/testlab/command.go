package testlab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Program returns the path of a program, looking also in the sbin folders that
// a user's PATH leaves out. If there is none it returns name.
func Program(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, dir := range []string{"/usr/local/sbin", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return name
}

// Command prepares a [Program], with variables added to its environment.
func Command(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, Program(program), args...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// Output runs a command and returns its standard output, without space at the ends.
// The error holds what it wrote to stderr.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%.600s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), err
}

// Run runs a command that must succeed, and returns all that it prints, without space at the ends.
func Run(t T, cmd *exec.Cmd) string {
	t.Helper()
	output, code := RunToExit(t, cmd)
	if code != 0 {
		t.Fatalf("%s: %s\n%s", cmd, cmd.ProcessState, output)
	}
	return strings.TrimSpace(output)
}

// RunToExit runs a command that may fail, and returns all that it prints and its exit code.
func RunToExit(t T, cmd *exec.Cmd) (output string, code int) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}
