// Package examples builds the examples' compiled kernels: run go generate ./examples with nvcc on the PATH.
package examples

//go:generate nvcc -cubin -arch=sm_86 -o softmax/kernels.sm86.cubin softmax/kernels.cu
//go:generate nvcc -cubin -arch=sm_90 -o softmax/kernels.sm90.cubin softmax/kernels.cu
