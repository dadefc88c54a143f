// Package packages tries the programs as they are installed: from the deb, the rpm and the image, and by "go install".
// Its tests compile everything afresh, so they have the build tag "packages": run "make test-packages".
package packages
