package main

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

func finished(t *testing.T, exit error, events ...string) *job {
	t.Helper()
	j := &job{suite: suite{path: "test/x"}, err: exit}
	var lines string
	for _, e := range events {
		action, test, _ := strings.Cut(e, " ")
		lines += `{"Action":"` + action + `","Test":"` + test + `"}` + "\n"
	}
	if err := j.follow(strings.NewReader("not JSON\n"+lines), io.Discard, func(string, string) {}); err != nil {
		t.Fatal(err)
	}
	return j
}

func TestOnlyAJobThatRanTestsWellPasses(t *testing.T) {
	for name, c := range map[string]struct {
		job  *job
		want bool
	}{
		"a pass and a skip": {finished(t, nil, "run TestA", "pass TestA", "skip TestB", "pass"), true},
		"a failed subtest":  {finished(t, nil, "pass TestA", "fail TestB/step"), false},
		"only skips":        {finished(t, nil, "skip TestA", "pass"), false},
		"a crash":           {finished(t, errors.New("exit status 2"), "pass TestA", "run TestB"), false},
	} {
		if got := writeTable(io.Discard, []*job{c.job}); got != c.want {
			t.Errorf("%s: passed is %t", name, got)
		}
	}
}

func TestATestWithNoPlatformIsNamed(t *testing.T) {
	got := neverRun([]*job{finished(t, nil, "pass TestA", "skip TestB"), finished(t, nil, "skip TestA", "skip TestB")})
	if !slices.Equal(got, []string{"test/x TestB"}) {
		t.Errorf("got %q", got)
	}
}

func TestEverySuiteExists(t *testing.T) {
	for _, j := range allJobs() {
		if _, err := os.Stat("../../" + j.path); err != nil {
			t.Errorf("%s: %v", j, err)
		}
	}
}
