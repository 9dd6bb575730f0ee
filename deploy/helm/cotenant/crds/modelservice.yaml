apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelservices.cotenant.dev
spec:
  group: cotenant.dev
  scope: Namespaced
  names:
    kind: ModelService
    plural: modelservices
    singular: modelservice
    shortNames: [msvc]
    categories: [cotenant]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: SLO-ms, type: number, jsonPath: .spec.sloMs}
        - {name: Rate, type: number, jsonPath: .status.rate}
        - {name: Attainment, type: number, jsonPath: .status.attainment}
        - {name: Nodes, type: string, jsonPath: .status.nodes}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: A model to serve within an SLO, on as few nodes as that takes.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [path]
              x-kubernetes-validations:
                - rule: >-
                    has(self.modelName) == has(oldSelf.modelName) &&
                    (!has(self.modelName) || self.modelName == oldSelf.modelName)
                  message: modelName cannot be changed; make another ModelService
              properties:
                path:
                  description: The model's file or folder within the models' volume, or hf://ORG/NAME.
                  type: string
                  minLength: 1
                  maxLength: 1024
                  x-kubernetes-validations: &inside
                    - rule: "!self.startsWith('/') && !('..' in self.split('/'))"
                      message: must be relative to the models' volume, and stay within it
                modelName:
                  description: The name that clients use, if it is not this object's.
                  type: string
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                  maxLength: 253
                version:
                  description: The version that clients see. Changing it reads the file again.
                  type: integer
                  minimum: 1
                  default: 1
                sloMs:
                  description: The latency objective. Without one it is served behind the others.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                  maximum: 1000000000
                percentile:
                  description: The percentage of requests that must meet sloMs.
                  type: number
                  minimum: 1
                  maximum: 100
                  exclusiveMaximum: true
                  default: 99
                minReplicas:
                  description: The fewest nodes to have it on.
                  type: integer
                  minimum: 1
                  maximum: 10000
                  default: 1
                rate:
                  description: Requests a second to keep room for, however few are measured.
                  type: number
                  minimum: 0
                  maximum: 1000000000
                maxBatch:
                  description: The most rows in a batch.
                  type: integer
                  minimum: 1
                  maximum: 1048576
                late:
                  description: What happens to a request that can no longer meet the SLO.
                  type: string
                  enum: [serve, reject]
                maxQueue:
                  description: The most requests that may wait on one node.
                  type: integer
                  minimum: 1
                  maximum: 1073741824
                maxWaitMs:
                  description: How long a request may wait before it expires.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                  maximum: 1000000000
                maxRunMs:
                  description: A run that takes longer is stopped.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                  maximum: 1000000000
                precision:
                  description: The type to compute in, if not that of the model's file.
                  type: string
                  enum: [fp16, bf16]
                sampleInputs:
                  description: Inputs for profiling and warm-up, within the models' volume.
                  type: string
                  minLength: 1
                  maxLength: 1024
                  x-kubernetes-validations: *inside
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                rate:
                  description: Requests a second of late, over all nodes.
                  type: number
                attainment:
                  description: The fraction of recent requests that met the SLO.
                  type: number
                nodes:
                  description: The placement in short.
                  type: string
                message:
                  description: Why it is not ready, or does not fit.
                  type: string
                placement:
                  description: The nodes that get its requests, in proportion to their weights.
                  type: array
                  items:
                    type: object
                    properties:
                      node: {type: string}
                      weight: {type: integer}
                conditions:
                  description: Ready and Fits.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
