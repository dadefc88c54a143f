package standalone

// Check reads a file or a folder once, and returns what a Source would refuse it for.
func Check(path string) error {
	files, err := readFiles(path)
	if err != nil {
		return err
	}
	_, err = parse(files)
	return err
}
