package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The outcomes of a test, as "go test -json" names them.
const (
	pass    = "pass"
	skip    = "skip"
	failure = "fail"
)

// job is one suite on one platform.
type job struct {
	platform
	suite

	// outcomes has each test and subtest that has ended.
	outcomes map[string]string
	took     time.Duration
	log      string
	err      error
}

func (j *job) String() string { return j.name + " " + j.path }

func (j *job) args() []string {
	args := []string{"test", "-count=1", "-timeout=3h"}
	if j.exec != "" {
		root, _ := os.Getwd() // Without it, go fails with a better message.
		args = append(args, "-exec="+strings.ReplaceAll(j.exec, "scripts/", root+"/scripts/"))
	}
	return slices.Concat(args, []string{"./" + j.path}, j.flags)
}

func (j *job) commandLine() string {
	words := slices.Concat(j.env, []string{"go"}, j.args())
	for i, word := range words {
		if strings.ContainsAny(word, " |") {
			words[i] = "'" + word + "'"
		}
	}
	return strings.Join(words, " ")
}

// run calls report as each test ends.
func (j *job) run(ctx context.Context, logs string, report func(test, outcome string)) {
	began := time.Now()
	j.log = filepath.Join(logs, strings.NewReplacer(" ", "-", "/", "-").Replace(j.String())+".log")
	j.err = j.execute(ctx, report)
	j.took = time.Since(began)
}

func (j *job) execute(ctx context.Context, report func(test, outcome string)) error {
	log, err := os.Create(j.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, "go", append(j.args(), "-json")...)
	// With CI=true, a missing program is a failure and not a skip.
	cmd.Env = slices.Concat(os.Environ(), []string{"CI=true"}, j.env)
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	return errors.Join(j.follow(events, log, report), cmd.Wait())
}

// follow reads the output of "go test -json".
func (j *job) follow(events io.Reader, log io.Writer, report func(test, outcome string)) error {
	j.outcomes = map[string]string{}
	lines := bufio.NewScanner(events)
	for lines.Scan() {
		var e struct{ Action, Test, Output string }
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			e.Output = lines.Text() + "\n"
		}
		fmt.Fprint(log, e.Output)
		if e.Test == "" || !slices.Contains([]string{pass, skip, failure}, e.Action) {
			continue
		}
		j.outcomes[e.Test] = e.Action
		if e.Action == failure || e.Action == pass && !strings.Contains(e.Test, "/") {
			report(e.Test, e.Action)
		}
	}
	return lines.Err()
}

func (j *job) count(outcome string) (n int) {
	for _, o := range j.outcomes {
		if o == outcome {
			n++
		}
	}
	return n
}

// fault is nil if the job has passed.
func (j *job) fault() error {
	var tests error
	switch {
	case j.count(failure) > 0:
		tests = errors.New("a test failed")
	case j.err == nil && j.count(pass) == 0:
		tests = errors.New("no test ran")
	}
	return cmp.Or(tests, j.err)
}

func (j *job) verdict() string {
	if err := j.fault(); err != nil {
		return fmt.Sprintf("FAILED: %v; see %s", err, j.log)
	}
	return "ok"
}
