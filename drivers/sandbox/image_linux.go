package sandbox

import (
	"slices"
	"unsafe"

	"github.com/cloopd/cloopd/drivers"
)

const wordSize = unsafe.Sizeof(uintptr(0))

// An image is a command as execve takes it, in one block of words that begins with these.
const (
	imageSize      = iota // in bytes
	imageEnv              // the address of an array
	imageShellArgv        // the index of an array: the shell, and then the command's own argv
	imageFiles            // from here on an array of the files to try, in order.
)

// imageWords is the length of c's image.
func imageWords(c drivers.Command, files []string) (words int) {
	const nulls = 3
	for _, text := range slices.Concat([]string{drivers.Shell}, files, c.Argv, c.Env) {
		words += 2 + len(text)/int(wordSize)
	}
	return imageFiles + nulls + words
}

// newImage lays c out to be used at the address base or, if that is 0, where it is.
func newImage(c drivers.Command, base uintptr) []uintptr {
	var files []string
	if len(c.Argv) > 0 {
		files = c.Candidates()
	}
	image := make([]uintptr, imageWords(c, files))
	if base == 0 {
		base = uintptr(unsafe.Pointer(&image[0]))
	}
	// Arrays fill it from the front, and strings from the back.
	memory := bytesOf(image)
	front, back := uintptr(imageFiles), len(memory)
	text := func(s string) uintptr {
		back -= len(s) + 1
		copy(memory[back:], s)
		return base + uintptr(back)
	}
	array := func(list []string) (index uintptr) {
		for i, s := range list {
			image[front+uintptr(i)] = text(s)
		}
		index, front = front, front+uintptr(len(list))+1
		return index
	}
	array(files)
	image[imageSize] = uintptr(len(memory))
	image[imageShellArgv] = array(append([]string{drivers.Shell}, c.Argv...))
	image[imageEnv] = base + array(c.Env)*wordSize
	return image
}

func bytesOf(image []uintptr) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&image[0])), len(image)*int(wordSize))
}
